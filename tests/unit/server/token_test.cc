// What a token holder gets from each role when it asks for what no client of ours would.
#include <set>

#include "io/server.h"
#include "kvcache/cache.h"
#include "token_fixture.h"
#include "wire/bucket.h"
#include "wire/kvcache.h"
#include "wire/seal.h"

namespace spate::server {
namespace {

using wire::Method;
constexpr InodeId top = InodeId::root;

class Tokens : public TokenFixture {
 protected:
  // Every procedure of both servers.
  void expect_nothing_for(Forger& forger, int code) const {
    for (const std::string& server : {meta, storage}) {
      for (const wire::MeteredMethod& procedure : wire::metered_methods()) {
        const auto reply = forger.send(server, {procedure.method, wire::encode(wire::EmptyT{})});
        EXPECT_TRUE(fails_with(reply, code)) << procedure.name << " of " << server;
      }
    }
  }

  std::set<std::string_view> procedures_open_to(Forger& forger, const std::string& server) const {
    std::set<std::string_view> open;
    for (const wire::MeteredMethod& procedure : wire::metered_methods()) {
      const auto reply = forger.send(server, {procedure.method, Buffer::copy_of("junk")});
      if (!fails_with(reply, EPERM, "the cluster's key")) open.insert(procedure.name);
    }
    return open;
  }

  Result<wire::InodeReplyT> stat(Forger& forger, InodeId at, const std::string& path = {}) const {
    auto request = naming<wire::StatRequestT>(at, path);
    request.follow = true;
    return forger.ask(meta, request);
  }

  // Each request that can name an inode by its id.
  void expect_out_of_reach(Forger& forger, InodeId id) const {
    const auto expect = [&](auto request) {
      EXPECT_TRUE(fails_with(forger.ask(meta, request), ESTALE)) << typeid(request).name();
    };
    [&]<class... Requests>() {
      (expect(naming<Requests>(id)), ...);
    }.
    operator()<wire::StatRequestT, wire::OpenRequestT, wire::GrantRequestT, wire::ListRequestT,
               wire::ChangeRequestT, wire::PublishRequestT, wire::AllocateRequestT,
               wire::MakeRequestT, wire::RemoveRequestT, wire::DetachRequestT, wire::RenameRequestT,
               wire::LinkRequestT, wire::GetAttributeRequestT, wire::SetAttributeRequestT,
               wire::SetLayoutRequestT, wire::UsageRequestT, wire::SealRequestT>();
    auto link_out = naming<wire::LinkRequestT>(id);
    link_out.new_at = top;
    link_out.new_path = "stolen";
    expect(link_out);
    auto move_in = naming<wire::RenameRequestT>(top, "anything");
    move_in.new_at = id;
    move_in.new_path = "planted";
    expect(move_in);
    auto lock = naming<wire::LockRequestT>(id);
    lock.ranges = {{0, 1, wire::LockMode::exclusive}};
    expect(lock);
    auto recall = naming<wire::ObjectRequestT>(id);
    recall.action = wire::ObjectAction::pin;
    expect(recall);

    wire::LookupsRequestT lookups;
    auto& open = lookups.lookups.emplace_back(std::make_unique<wire::LookupT>())->open;
    open = std::make_unique<wire::OpenRequestT>(naming<wire::OpenRequestT>(id));
    open->caller = std::make_unique<wire::CallerT>(forger.claimed);
    const wire::LookupOutcomeT outcome = *must(forger.ask(meta, lookups)).outcomes.at(0);
    EXPECT_TRUE(outcome.failure && outcome.failure->code == ESTALE && !outcome.grant);
  }
};

TEST_F(Tokens, ThatAreForgedOrOfAnotherClusterGetNothing) {
  const io::ClusterKey key = issue();
  wire::TokenT raised = must(key.token());
  raised.uid = 0;
  // The same claims and the raised ones, each with a secret that does not follow from our key.
  for (const std::string& claims :
       {key.encoded_token(), std::string(wire::encode(raised).view())}) {
    Forger forger(key.derive(claims));
    expect_nothing_for(forger, EKEYREJECTED);
  }
  Forger without_any(io::ClusterKey(""));
  expect_nothing_for(without_any, EKEYREJECTED);
  raised.id = TokenId{1};
  Forger never_created(admin->context().key.derive(std::string(wire::encode(raised).view())));
  expect_nothing_for(never_created, EKEYREVOKED);
}

TEST_F(Tokens, ThatAreRevokedGetNothingOnOldConnectionsOrNew) {
  make_file("file");
  const io::ClusterKey key = issue();
  Forger connected(key);
  const wire::OpenReplyT opened = must(open(connected, top, "file"));
  EXPECT_EQ(must(read(connected, *opened.grant)), "file");
  must(change_tokens(wire::TokenAction::revoke, must(key.token())));
  EXPECT_TRUE(fails_with(read(connected, *opened.grant), EKEYREVOKED));
  expect_nothing_for(connected, EKEYREVOKED);
  Forger later(key);
  expect_nothing_for(later, EKEYREVOKED);
}

TEST_F(Tokens, ThatHaveExpiredGetNothingOnOldConnectionsOrNew) {
  make_file("file");
  const io::ClusterKey key = issue({.uid = 1000}, "/", /*lifetime_s=*/5);
  Forger connected(key);
  const wire::OpenReplyT opened = must(open(connected, top, "file"));
  EXPECT_EQ(must(read(connected, *opened.grant)), "file");
  await([&] { return wire::has_expired(must(key.token()), std::chrono::system_clock::now()); });
  EXPECT_TRUE(fails_with(read(connected, *opened.grant), EKEYEXPIRED));
  expect_nothing_for(connected, EKEYEXPIRED);
  Forger later(key);
  expect_nothing_for(later, EKEYEXPIRED);
}

TEST_F(Tokens, EvenOfRootOpenOnlyTheProceduresOfClients) {
  const io::ClusterKey key = issue({.uid = 0});
  Forger forger(key);
  using Names = std::set<std::string_view>;
  EXPECT_EQ(procedures_open_to(forger, meta),
            (Names{"routing",    "status",   "table",         "cache",         "stat",
                   "open",       "grant",    "make",          "remove",        "rename",
                   "list",       "change",   "publish",       "lease",         "lock",
                   "link",       "allocate", "get_attribute", "set_attribute", "detach",
                   "set_layout", "usage",    "lookups",       "seal",          "object"}));
  EXPECT_EQ(procedures_open_to(forger, storage),
            (Names{"read", "write", "map", "verify", "load", "cache_get", "cache_put",
                   "cache_delete", "cache_stats"}));
  auto seal = naming<wire::SealRequestT>(top);
  seal.action = wire::SealAction::begin;
  EXPECT_TRUE(fails_with(forger.ask(meta, seal), EPERM));
  auto load = naming<wire::ObjectRequestT>(make_file("file"));
  load.action = wire::ObjectAction::load;
  EXPECT_TRUE(fails_with(forger.ask(meta, load), EPERM));
  EXPECT_TRUE(fails_with(forger.send(storage, {Method::read}, io::Lane::forward_1), EPERM));

  // As a member of a cache group listens.
  io::EventLoop loop("peer");
  const auto peer = must(io::Server::listen(loop, admin->context().key, {.listen = {"127.0.0.1"}}));
  peer->serve([&](io::Lane) -> io::EventLoop& { return loop; },
              [](const io::Request&, Callback<io::Reply> done) { done(io::Reply{}); });
  EXPECT_TRUE(fails_with(forger.send(peer->address().text(), {Method::peer_read}), EPERM));
  loop.stop();
}

TEST_F(Tokens, ActAsTheirUserWhoeverARequestClaimsToBe) {
  make_file("private", 0600);
  make_file("of the group", 0040);
  Forger forger(issue({.uid = 1000, .gid = 100, .groups = {0}}));
  EXPECT_TRUE(fails_with(open(forger, top, "private"), EACCES));
  EXPECT_TRUE(open(forger, top, "of the group"));
  auto take = naming<wire::ChangeRequestT>(top, "private");
  take.uid = 1000;
  EXPECT_TRUE(fails_with(forger.ask(meta, take), EPERM));
  auto make = naming<wire::MakeRequestT>(top, "mine");
  make.kind = wire::FileKind::directory;
  const wire::InodeT made = *must(forger.ask(meta, make)).inode;
  EXPECT_EQ(std::pair(made.uid, made.gid), std::pair(1000U, 100U));
}

TEST_F(Tokens, WriteToNoProgramThatRunsWithMoreThanTheyHave) {
  const auto give = [&](const char* name, uint32_t gid, uint32_t mode) {
    wire::ChangeRequestT change = with_mode(mode);
    change.uid = 1000;
    change.gid = gid;
    return must(admin->change(root_user, {make_file(name)}, change)).id;
  };
  make_file("as root", 04777);
  give("as another group", 0, 02755);
  must(admin->set_attribute(root_user, {give("capable", 1000, 0755)}, wire::AttributeChange::set,
                            "security.capability", "any"));
  give("as itself", 1000, 06755);
  Forger forger(issue());
  for (const char* name : {"as root", "as another group", "capable"}) {
    EXPECT_TRUE(fails_with(open(forger, top, name, /*write=*/true), EPERM, "set-id")) << name;
  }
  EXPECT_TRUE(open(forger, top, "as itself", /*write=*/true));
}

// No truncation, seal or removal would fence any other.
TEST_F(Tokens, WriteOnlyToTheChainsThatTheFileHasReached) {
  const InodeId file = make_file("file");
  Forger forger(issue());
  wire::GrantT grant = *must(open(forger, file, "", /*write=*/true)).grant;
  EXPECT_TRUE(fails_with(write(forger, grant, "x", ChunkIndex{1}), EBADF, "chain"));
  grant.write_chains.push_back(chain_of(file, ChunkIndex{1}).id);
  EXPECT_TRUE(fails_with(write(forger, grant, "x", ChunkIndex{1}), EACCES));
  auto widen = naming<wire::GrantRequestT>(file);
  widen.write_reach = 2;
  EXPECT_TRUE(write(forger, *must(forger.ask(meta, widen)).grant, "x", ChunkIndex{1}));
}

TEST_F(Tokens, ReachNothingByGuessingTheIdOfWhatAClosedDirectoryHides) {
  make_directory("closed", 0700);
  const InodeId inner = make_directory("closed/inner");
  const InodeId file = make_file("closed/inner/file");
  const InodeId unreadable = make_file("unreadable", 0600);
  Forger forger(issue());
  expect_out_of_reach(forger, inner);
  expect_out_of_reach(forger, file);
  forger.claimed.passes = {{file, 1, 2, wire::Right::read}};
  forger.claimed.top = InodeId::none;
  expect_out_of_reach(forger, file);
  EXPECT_TRUE(fails_with(forger.ask(meta, naming<wire::GrantRequestT>(unreadable)), EACCES));
  EXPECT_TRUE(fails_with(forger.ask(meta, naming<wire::PublishRequestT>(unreadable)), EACCES));
}

TEST_F(Tokens, StayWithinTheirDirectory) {
  const InodeId teams = make_directory("teams");
  const InodeId ours = make_directory("teams/ours");
  const InodeId theirs = make_directory("teams/theirs");
  const InodeId beside = make_file("teams/file");
  make_file("teams/ours/file");
  must(admin->make_symlink(root_user, {ours, "way out"}, "/teams/theirs"));
  must(admin->set_attribute(root_user, {teams}, wire::AttributeChange::set, "user.a", "secret"));
  Forger forger(issue({.uid = 0}, "/teams/ours"));

  EXPECT_TRUE(open(forger, top, "/teams/ours/../ours/file"));
  for (const InodeId outside : {theirs, beside}) expect_out_of_reach(forger, outside);
  for (const char* path :
       {"../theirs", "../file", "../absent", "/absent", "way out", "way out/."}) {
    EXPECT_TRUE(fails_with(stat(forger, ours, path), EACCES, "outside")) << path;
  }
  const wire::ListReplyT listed = must(forger.ask(meta, naming<wire::ListRequestT>(teams)));
  ASSERT_EQ(listed.entries.size(), 1);
  EXPECT_EQ(listed.entries[0]->name, "ours");
  auto attribute = naming<wire::GetAttributeRequestT>(teams);
  attribute.name = "user.a";
  EXPECT_TRUE(fails_with(forger.ask(meta, attribute), ENODATA));

  auto chmod = with_mode(0);
  chmod.at = teams;
  EXPECT_TRUE(fails_with(forger.ask(meta, chmod), EACCES));
  EXPECT_TRUE(fails_with(forger.ask(meta, naming<wire::DetachRequestT>(teams, "ours")), EACCES));
  EXPECT_TRUE(fails_with(forger.ask(meta, naming<wire::DetachRequestT>(top, "teams")), EACCES));

  must(admin->rename(root_user, {teams, "ours"}, {theirs, "moved"}, client::Rename::replace));
  EXPECT_TRUE(open(forger, top, "/teams/theirs/moved/file"));
  must(admin->detach(root_user, {teams, "theirs"}));
  EXPECT_TRUE(fails_with(stat(forger, top, "/teams/file"), EACCES, "removed"));
}

TEST_F(Tokens, ThatAreReadOnlyChangeNothing) {
  const InodeId file = make_file("file");
  Forger forger(issue({.uid = 0, .read_only = true}));
  const auto expect_refused = [&](auto request) {
    EXPECT_TRUE(fails_with(forger.ask(meta, request), EROFS)) << typeid(request).name();
  };
  [&]<class... Requests>() {
    (expect_refused(naming<Requests>(file)), ...);
  }.operator()<wire::ChangeRequestT, wire::PublishRequestT, wire::AllocateRequestT,
               wire::MakeRequestT, wire::RemoveRequestT, wire::DetachRequestT, wire::RenameRequestT,
               wire::LinkRequestT, wire::SetAttributeRequestT, wire::SetLayoutRequestT>();
  expect_refused(wire::TableRequestT{.replicas = 1});
  for (const auto flag :
       {&wire::OpenRequestT::write, &wire::OpenRequestT::create, &wire::OpenRequestT::truncate}) {
    auto request = naming<wire::OpenRequestT>(file);
    request.*flag = true;
    expect_refused(request);
  }
  auto widen = naming<wire::GrantRequestT>(file);
  widen.write_reach = 1;
  expect_refused(widen);
  const wire::GrantT grant = *must(open(forger, file, "")).grant;
  EXPECT_TRUE(fails_with(write(forger, grant, "x"), EROFS));
  EXPECT_EQ(must(read(forger, grant)), "file");
}

TEST_F(Tokens, GetFromStorageOnlyWhatAMetaServerGrantedToThem) {
  const InodeId secret = make_file("secret", 0600);
  make_file("public", 0644);
  make_file("drop box", 0622);
  Forger forger(issue());
  const wire::GrantT granted = *must(open(forger, top, "public")).grant;
  EXPECT_EQ(must(read(forger, granted)), "public");

  wire::GrantT forged = granted;
  forged.inode = secret;
  EXPECT_TRUE(fails_with(read(forger, forged), EACCES));
  wire::MapRequestT map;
  map.grant = std::make_unique<wire::GrantT>(forged);
  EXPECT_TRUE(fails_with(forger.ask(storage, map), EACCES));
  wire::VerifyRequestT verify;
  verify.key = {secret, ChainId{1}, ChunkIndex::first};
  verify.grant = std::make_unique<wire::GrantT>(granted);
  EXPECT_TRUE(fails_with(forger.ask(storage, verify), EACCES));
  EXPECT_TRUE(fails_with(forger.ask(storage, wire::LoadRequestT{.inode = secret}), EACCES));
  forged.capability.clear();
  EXPECT_TRUE(fails_with(read(forger, forged), EACCES));

  Forger owner(issue({.uid = 0}));
  EXPECT_TRUE(fails_with(read(forger, *must(open(owner, top, "secret")).grant), EACCES));

  EXPECT_TRUE(fails_with(write(forger, granted, "x"), EBADF));
  forged = granted;
  forged.write_reach = 1;
  EXPECT_TRUE(fails_with(write(forger, forged, "x"), EACCES));

  wire::GrantT to_write = *must(open(forger, top, "drop box", /*write=*/true)).grant;
  EXPECT_TRUE(write(forger, to_write, "x"));
  EXPECT_TRUE(fails_with(read(forger, to_write), ESTALE));
  EXPECT_TRUE(fails_with(forger.ask(meta, naming<wire::GrantRequestT>(to_write.inode)), EACCES));
  map.grant = must(forger.ask(meta, naming<wire::OpenRequestT>(secret))).grant;
  EXPECT_TRUE(fails_with(read(forger, *map.grant), ESTALE));
  EXPECT_TRUE(fails_with(forger.ask(storage, map), EACCES));
  to_write.write_only = false;
  EXPECT_TRUE(fails_with(read(forger, to_write), EACCES));
}

TEST_F(Tokens, KeepWhatTheyOpenedByAPassThatIsTheirsAlone) {
  const InodeId directory = make_directory("shared");
  const InodeId file = make_file("shared/file", 0644);
  Forger forger(issue());
  Forger other(issue());
  other.claimed.passes = forger.claimed.passes =
      must(open(forger, directory, "file")).inode->passes;
  must(admin->change(root_user, {file}, with_mode(0)));
  must(admin->change(root_user, {directory}, with_mode(0)));

  auto renewal = naming<wire::GrantRequestT>(file);
  EXPECT_EQ(must(read(forger, *must(forger.ask(meta, renewal)).grant)), "shared/file");
  expect_out_of_reach(other, file);
  renewal.write_reach = 1;
  EXPECT_TRUE(fails_with(forger.ask(meta, renewal), EACCES));
  auto truncation = naming<wire::ChangeRequestT>(file);
  truncation.length = 0;
  EXPECT_TRUE(fails_with(forger.ask(meta, truncation), EACCES));
  forger.claimed.passes.at(0).mutate_right(wire::Right::write);
  expect_out_of_reach(forger, file);
}

TEST_F(Tokens, CannotTakeAnotherClientsReplyOrEndItsLease) {
  make_directory("closed", 0700);
  Forger trusted(admin->context().key);
  auto create = naming<wire::OpenRequestT>(top, "closed/file");
  create.id = {ClientId{77}, 1};
  create.create = create.write = true;
  must(trusted.ask(meta, create));

  Forger forger(issue());
  EXPECT_TRUE(fails_with(forger.ask(meta, create), EACCES));
  must(
      forger.ask(meta, wire::LeaseRequestT{.client = ClientId{77}, .renewal = 9, .release = true}));
  EXPECT_EQ(must(trusted.ask(meta, wire::LeaseRequestT{.client = ClientId{77}, .renewal = 1}))
                .incarnation,
            1);
}

TEST_F(Tokens, UseOnlyTheCachesThatTheyName) {
  for (const char* name : {"ours", "theirs"}) {
    must(kvcache::Cache::provide(*admin, name, {.create = true}));
  }
  const cluster::RoutingPtr routing = admin->routing();
  const auto ask = [&]<class Request>(Forger& forger, const char* cache, Request request) {
    request.target = {routing->caches().disks.at(0).disk(), routing->cache(cache)->id,
                      routing->caches().placement};
    return forger.ask(storage, request);
  };
  Forger writer(issue({.caches = {"ours"}}));
  Forger reader(issue({.read_only = true, .caches = {"ours"}}));
  EXPECT_TRUE(ask(reader, "ours", wire::CacheStatsRequestT()));
  EXPECT_TRUE(fails_with(ask(reader, "ours", wire::CachePutRequestT()), EROFS));
  EXPECT_TRUE(fails_with(ask(reader, "ours", wire::CacheDeleteRequestT()), EROFS));
  EXPECT_TRUE(fails_with(ask(writer, "theirs", wire::CacheGetRequestT()), EACCES));
  EXPECT_TRUE(fails_with(ask(writer, "theirs", wire::CachePutRequestT()), EACCES));
  EXPECT_TRUE(fails_with(ask(writer, "theirs", wire::CacheDeleteRequestT()), EACCES));
  EXPECT_TRUE(fails_with(ask(writer, "theirs", wire::CacheStatsRequestT()), EACCES));

  EXPECT_TRUE(fails_with(writer.ask(meta, wire::CacheRequestT{.name = "theirs"}), EACCES));
  const auto dropping = [&](const char* name) {
    return wire::CacheRequestT{.name = "ours", .drop = routing->cache(name)->id};
  };
  EXPECT_TRUE(fails_with(writer.ask(meta, dropping("theirs")), EACCES));
  EXPECT_TRUE(fails_with(reader.ask(meta, dropping("ours")), EROFS));
  must(reader.ask(meta, wire::CacheRequestT{.name = "ours", .capacity_bytes = mib}));
  EXPECT_EQ(must(kvcache::Cache::list(*admin)).at(0).capacity_bytes, wire::default_cache_bytes);
}

}  // namespace
}  // namespace spate::server
