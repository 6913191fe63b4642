#include "meta/tokens.h"

#include "meta/keys.h"
#include "meta/procedures.h"
#include "meta/records.h"
#include "meta/seals.h"

namespace spate::meta {
namespace {

using TokenRecord = wire::TokenRecordT;

constexpr size_t tokens_per_page = 128;
// By each creation, so that a scheduler which makes a token for each job needs to revoke none.
constexpr size_t swept_tokens = 16;
constexpr std::string_view token_record_name = "a token's record";

Result<uint64_t> roll_generation(kv::Transaction& transaction) {
  return read_counter(transaction, keys::token_generation(), kv::Read::serializable);
}

void note_tokens_changed(const Inodes& inodes, int64_t added) {
  kv::Transaction& transaction = inodes.transaction();
  transaction.add(keys::token_count(), added);
  // By the clock too, so that a restored store does not use a generation a second time.
  transaction.add(keys::token_generation(), 1);
  transaction.max(keys::token_generation(), static_cast<uint64_t>(inodes.now_ns() / 1000));
}

Result<std::vector<kv::KeyValue>> tokens_after(kv::Transaction& transaction, TokenId id,
                                               size_t limit, kv::Read read) {
  return transaction.get_range({keys::token(id) + '\0', keys::tokens().end}, limit, read);
}

Result<> add_to_reply(Inodes& inodes, TokenRecord record, wire::TokenReplyT& reply) {
  const InodeId top = record.token->top;
  if (SPATE_TRY(inodes.find(top))) record.path = SPATE_TRY(path_to(inodes, top));
  if (!record.path.starts_with('/')) record.path.clear();
  keep_end(record.path, wire::max_path_bytes);
  reply.records.push_back(std::make_unique<TokenRecord>(std::move(record)));
  return {};
}

Result<> list_tokens(Inodes& inodes, TokenId after, wire::TokenReplyT& reply) {
  const auto page =
      SPATE_TRY(tokens_after(inodes.transaction(), after, tokens_per_page, kv::Read::snapshot));
  reply.more = page.size() == tokens_per_page;
  for (const kv::KeyValue& stored : page) {
    TokenRecord record =
        SPATE_TRY(wire::decode_record<TokenRecord>(stored.value, token_record_name));
    SPATE_TRY(add_to_reply(inodes, std::move(record), reply));
  }
  return {};
}

Result<> sweep_expired_tokens(const Inodes& inodes, TokenId after) {
  const WallTime now{Duration(inodes.now_ns())};
  for (const auto& [key, value] :
       SPATE_TRY(tokens_after(inodes.transaction(), after, swept_tokens, kv::Read::serializable))) {
    const Result<TokenRecord> record = wire::decode_record<TokenRecord>(value, token_record_name);
    if (!record || !wire::has_expired(*record->token, now)) continue;
    inodes.transaction().clear(key);
    note_tokens_changed(inodes, -1);
  }
  return {};
}

Result<> create_token(Inodes& inodes, const wire::TokenRequestT& request,
                      wire::TokenReplyT& reply) {
  kv::Transaction& transaction = inodes.transaction();
  TokenRecord record;
  record.created_s = inodes.now_ns() / std::nano::den;
  record.token = std::make_unique<wire::TokenT>(*request.token);
  wire::TokenT& token = *record.token;
  const Inode top =
      SPATE_TRY(resolve_existing(inodes, {}, InodeId::root, request.directory, /*follow=*/true));
  if (!is_directory(top)) return refuse(ENOTDIR);
  token.top = top.id;
  token.expires_s = request.lifetime_s == 0 ? 0 : record.created_s + request.lifetime_s;

  if (token.id == TokenId::none || 1s * request.lifetime_s > wire::max_token_lifetime) {
    return fail(EINVAL, "a token needs an id, and may last a year, or else for good");
  }
  if (token.name.empty() || token.name.size() > wire::max_token_name_bytes) {
    return fail(EINVAL, "a token's name has 1 to {} bytes", wire::max_token_name_bytes);
  }
  if (SPATE_TRY(transaction.get(keys::token(token.id), kv::Read::serializable))) {
    return fail(EEXIST, "there is a token {:016x} already", raw(token.id));
  }
  SPATE_TRY(sweep_expired_tokens(inodes, token.id));
  if (SPATE_TRY(read_counter(transaction, keys::token_count(), kv::Read::serializable)) >=
      wire::max_tokens) {
    return fail(EDQUOT, "a cluster may have {} tokens; revoke some first", wire::max_tokens);
  }
  note_tokens_changed(inodes, 1);
  token.generation = SPATE_TRY(roll_generation(transaction));
  if (wire::encode(token).size() > wire::max_token_bytes) {
    return fail(E2BIG, "a token may take {} bytes; give it fewer groups or caches",
                wire::max_token_bytes);
  }
  transaction.set(keys::token(token.id), wire::encode_record(record));
  return add_to_reply(inodes, std::move(record), reply);
}

// Not even a damaged record may keep a token from being revoked.
Result<> revoke_token(Inodes& inodes, TokenId id, wire::TokenReplyT& reply) {
  kv::Transaction& transaction = inodes.transaction();
  const auto stored = SPATE_TRY(transaction.get(keys::token(id), kv::Read::serializable));
  if (!stored) return fail(ENOENT, "none has the id {:016x}", raw(id));
  transaction.clear(keys::token(id));
  note_tokens_changed(inodes, -1);
  if (Result<TokenRecord> record = wire::decode_record<TokenRecord>(*stored, token_record_name)) {
    reply.records.push_back(std::make_unique<TokenRecord>(*std::move(record)));
  }
  return {};
}

}  // namespace

Result<wire::TokenReplyT> run(Context& context, const wire::TokenRequestT& request) {
  using enum wire::TokenAction;
  Inodes& inodes = context.inodes;
  wire::TokenReplyT reply;
  if (request.action > MAX) return refuse(EINVAL);
  if (request.action == list) SPATE_TRY(list_tokens(inodes, request.token->id, reply));
  if (request.action == wire::TokenAction::create) SPATE_TRY(create_token(inodes, request, reply));
  if (request.action == revoke) SPATE_TRY(revoke_token(inodes, request.token->id, reply));
  reply.generation = SPATE_TRY(roll_generation(inodes.transaction()));
  return reply;
}

Result<wire::RollReplyT> read_roll(kv::Store& store, uint64_t known_generation) {
  return kv::transact(store, [&](kv::Transaction& transaction) -> Result<wire::RollReplyT> {
    wire::RollReplyT roll;
    roll.generation = SPATE_TRY(roll_generation(transaction));
    if (roll.generation == known_generation) return roll;
    for (const kv::KeyValue& stored :
         SPATE_TRY(transaction.get_range(keys::tokens(), wire::max_tokens, kv::Read::snapshot))) {
      roll.ids.push_back(raw(keys::token_in(stored.key)));
    }
    return roll;
  });
}

}  // namespace spate::meta
