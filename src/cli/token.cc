// spate token: creates, lists and revokes the tokens of users who lack the cluster's key.
#include <fmt/chrono.h>

#include <charconv>
#include <thread>

#include "base/text.h"
#include "cli/accounts.h"
#include "cli/columns.h"
#include "cli/commands.h"
#include "cli/daemon.h"
#include "cli/json.h"
#include "cli/output.h"
#include "cli/places.h"
#include "cli/server_calls.h"
#include "client/client.h"
#include "client/context.h"

namespace spate::cli {
namespace {

constexpr Duration roll_poll_interval = 20ms;
constexpr Duration roll_poll_timeout = 1s;

struct TokenFlags {
  ClusterFlags cluster;
  std::string action;
  std::string id;
  std::string user;
  std::vector<std::string> groups;
  std::string name;
  std::string directory;
  std::vector<std::string> caches;
  Duration lifetime{};
  bool read_only = false;
  bool json = false;
};

Result<std::unique_ptr<client::Client>> connect_as_keeper(const client::Options& options) {
  SPATE_TRY(SPATE_TRY(client::load_key(options)).check_is_own("spate token"));
  return client::Client::connect(options);
}

// Returns once each server that is up has that generation of the roll, or would have stopped
// serving tokens for want of it.
Result<> await_roll(client::Client& client, uint64_t generation) {
  const auto now = std::chrono::steady_clock::now;
  const TimePoint changed_at = now();
  std::vector<ServerCalls::Addressed<wire::RollRequestT>> behind;
  const wire::StatusReplyT status = SPATE_TRY(client.status());
  for (const auto& node : status.nodes) {
    if (node->state == wire::NodeState::up)
      behind.push_back({node->address, {.known = generation}});
  }
  raise_descriptor_limit();
  ServerCalls calls(client.context().options, client.context().key);
  for (bool has_told = false; now() < changed_at + wire::roll_lifetime;) {
    const auto replies = calls.call_all(behind, io::Lane::control, roll_poll_timeout);
    std::vector<ServerCalls::Addressed<wire::RollRequestT>> asked = std::exchange(behind, {});
    for (size_t i = 0; i < asked.size(); ++i) {
      if (!replies[i] && replies[i].error().code == ENOSYS) {
        report(fmt::format("{} is too old to accept any token", asked[i].address));
      } else if (!replies[i] || replies[i]->generation < generation) {
        behind.push_back(std::move(asked[i]));
      }
    }
    if (behind.empty()) break;
    if (now() > changed_at + 2s && !std::exchange(has_told, true)) {
      report(fmt::format("waiting up to {:g} s for {} to hear of it",
                         to_seconds(wire::roll_lifetime), behind.front().address));
    }
    std::this_thread::sleep_for(roll_poll_interval);
  }
  return {};
}

std::vector<uint32_t> all_groups(const wire::TokenT& token) {
  std::vector<uint32_t> groups{token.gid};
  groups.insert(groups.end(), token.groups.begin(), token.groups.end());
  return groups;
}

bool is_expired(const wire::TokenT& token) {
  return wire::has_expired(token, std::chrono::system_clock::now());
}

JsonObject token_json(const wire::TokenRecordT& record) {
  const wire::TokenT& token = *record.token;
  JsonObject object;
  object.set("id", hexadecimal_id(raw(token.id)))
      .set("name", token.name)
      .set("uid", token.uid)
      .set("groups", all_groups(token))
      .set("path", record.path)
      .set("read_only", token.read_only)
      .set("caches", token.caches)
      .set("created_s", record.created_s)
      .set("expired", is_expired(token));
  if (token.expires_s != 0) object.set("expires_s", token.expires_s);
  return object;
}

std::array<std::string, 8> token_row(const wire::TokenRecordT& record) {
  const wire::TokenT& token = *record.token;
  std::string expiry = fmt::format("{:%F %R} UTC", fmt::gmtime(token.expires_s));
  if (token.expires_s == 0 || is_expired(token))
    expiry = token.expires_s == 0 ? "never" : "expired";
  return {hexadecimal_id(raw(token.id)),
          printable(token.name),
          std::to_string(token.uid),
          fmt::to_string(fmt::join(all_groups(token), ",")),
          token.read_only ? "read" : "read,write",
          std::move(expiry),
          token.caches.empty() ? "-" : printable(fmt::to_string(fmt::join(token.caches, ","))),
          record.path.empty() ? "(removed)" : printable(record.path)};
}

wire::TokenRequestT token_request(wire::TokenAction action, wire::TokenT token) {
  wire::TokenRequestT request;
  request.action = action;
  request.token = std::make_unique<wire::TokenT>(std::move(token));
  return request;
}

Result<wire::TokenT> wanted_token(const TokenFlags& flags) {
  if (flags.user.empty()) return fail(misuse, "'spate token create' needs --user");
  Account account = SPATE_TRY(find_account(flags.user));
  if (!flags.groups.empty()) account.groups.clear();
  for (const std::string& name : flags.groups) {
    const uint32_t group = SPATE_TRY(find_group(name));
    account.groups.push_back(group);
  }
  if (account.groups.empty()) {
    return fail(misuse, "this host does not know uid {}, so give its --group", account.uid);
  }
  return wire::TokenT{.id = TokenId{unique_id()},
                      .name = flags.name.empty() ? flags.user : flags.name,
                      .uid = account.uid,
                      .gid = account.groups.front(),
                      .groups = {account.groups.begin() + 1, account.groups.end()},
                      .read_only = flags.read_only,
                      .caches = flags.caches};
}

Result<> create_token(const TokenFlags& flags) {
  auto request = token_request(wire::TokenAction::create, SPATE_TRY(wanted_token(flags)));
  const DirectPlace place = SPATE_TRY(find_direct_place(
      flags.cluster, flags.directory.empty() ? "spate:///" : flags.directory, /*to_change=*/false));
  request.directory = place.path;
  request.lifetime_s = std::chrono::ceil<std::chrono::seconds>(flags.lifetime).count();
  const auto client = SPATE_TRY(connect_as_keeper(place.options));
  const wire::TokenReplyT reply = SPATE_TRY(client->context().session.change(request));
  if (reply.records.empty()) return fail(EPROTO, "the meta server's reply has no token");
  SPATE_TRY(await_roll(*client, reply.generation));

  const wire::TokenRecordT& record = *reply.records.front();
  const std::string text = client->context().key.issue(*record.token);
  if (flags.json) return print_json(token_json(record).set("token", text));
  report(fmt::format("created the token {}; it is shown only this once",
                     hexadecimal_id(raw(record.token->id))));
  return print(text + "\n");
}

Result<> revoke_token(const TokenFlags& flags) {
  uint64_t id = 0;
  const std::string_view text = trim(flags.id);
  const auto [end, error] = std::from_chars(text.begin(), text.end(), id, 16);
  if (error != std::errc() || end != text.end()) {
    return fail(misuse, "'spate token revoke' needs a token's id, as 'spate token list' shows it");
  }
  auto request = token_request(wire::TokenAction::revoke, {.id = TokenId{id}});
  const auto client = SPATE_TRY(connect_as_keeper(SPATE_TRY(flags.cluster.options())));
  SPATE_TRY(await_roll(*client, SPATE_TRY(client->context().session.change(request)).generation));
  return flags.json ? print_json(JsonObject().set("revoked", hexadecimal_id(id)))
                    : print(fmt::format("Revoked the token {}\n", hexadecimal_id(id)));
}

Result<> list_tokens(const TokenFlags& flags) {
  const auto client = SPATE_TRY(connect_as_keeper(SPATE_TRY(flags.cluster.options())));
  std::vector<wire::TokenRecordT> records;
  for (bool more = true; more;) {
    const TokenId after = records.empty() ? TokenId::none : records.back().token->id;
    const wire::TokenReplyT page = SPATE_TRY(client->context().session.call_and_wait(
        token_request(wire::TokenAction::list, {.id = after})));
    for (const auto& record : page.records) records.push_back(std::move(*record));
    more = page.more;
  }
  std::ranges::sort(records, {}, [](const auto& record) { return record.token->generation; });

  std::vector<JsonObject> objects;
  std::vector<std::array<std::string, 8>> rows{
      {"ID", "NAME", "UID", "GROUPS", "ACCESS", "EXPIRES", "CACHES", "PATH"}};
  for (const wire::TokenRecordT& record : records) {
    objects.push_back(token_json(record));
    rows.push_back(token_row(record));
  }
  return flags.json ? print_json(JsonObject().set("tokens", objects)) : print(align_columns(rows));
}

Result<> run_token(const TokenFlags& flags) {
  if (flags.action == "revoke") return revoke_token(flags);
  if (!flags.id.empty()) return fail(misuse, "'spate token {}' takes no id", flags.action);
  return flags.action == "create" ? create_token(flags) : list_tokens(flags);
}

}  // namespace

void add_token(Program& program) {
  Command& command = program.add("token", "Create, list or revoke the tokens of users");
  auto& flags = command.make<TokenFlags>();
  const auto one_each = [](Value value) {
    value.takes_one_word = true;
    return value;
  };
  command.argument("ACTION", flags.action, "create, list or revoke").require().value =
      as_choice(flags.action, {"create", "list", "revoke"});
  command.argument("ID", flags.id, "The token to revoke");
  command.option("--user", as_text(flags.user, "NAME|UID"), "Whom a new token acts as");
  command.option("--group", one_each(as_list(flags.groups, "NAME|GID")),
                 "Its groups, the primary one first (default: the user's on this host)");
  command.option("--path", as_text(flags.directory, "DIR"),
                 "The only directory that it covers (default: spate:///)");
  command.toggle("--read-only", flags.read_only, "Let it change nothing");
  command.option("--cache", one_each(as_list(flags.caches, "NAME")),
                 "A KV cache that it may use; may be repeated (default: none)");
  command.option("--expires", as_duration(flags.lifetime),
                 "How long it lasts, such as 12h or 30d (default: until it is revoked)");
  command.option("--name", as_text(flags.name, "TEXT"),
                 "What 'list' and 'top' call it (default: the user)");
  command.toggle("--json", flags.json, "Print one JSON object");
  flags.cluster.declare(command);
  command.on_run([&flags] { return run_token(flags); });
}

}  // namespace spate::cli
