// The procedure by which clients that have caches find one another.
#include "meta/keys.h"
#include "meta/procedures.h"
#include "meta/records.h"

namespace spate::meta {
namespace {

constexpr size_t max_peer_record_bytes = 8 * kib;
constexpr uint32_t max_peer_lifetime_s = 600;
// Of other groups, so that what the dead leave behind goes even if their own group never returns.
constexpr size_t swept_peers = 4;

// Clears those that have expired. A rival that renews one at the same time does so again.
Result<wire::PeersReplyT> live_peers(kv::Transaction& transaction, const kv::KeyRange& range,
                                     size_t limit, int64_t now_s) {
  wire::PeersReplyT reply;
  for (const auto& [key, value] :
       SPATE_TRY(transaction.get_range(range, limit, kv::Read::snapshot))) {
    Result<wire::PeerT> peer = wire::decode_record<wire::PeerT>(value, "a cache's record");
    if (peer && peer->expires_s > now_s) {
      reply.peers.push_back(std::make_unique<wire::PeerT>(*std::move(peer)));
    } else {
      transaction.clear(key);
    }
  }
  return reply;
}

}  // namespace

Result<wire::PeersReplyT> run(Context& context, const wire::PeersRequestT& request) {
  kv::Transaction& transaction = context.inodes.transaction();
  const int64_t now_s = context.inodes.now_ns() / std::nano::den;
  if (!request.self)
    return live_peers(transaction, keys::peers(), 4 * wire::max_group_members, now_s);

  wire::PeerT self = *request.self;
  self.expires_s = now_s + std::min(request.lifetime_s, max_peer_lifetime_s);
  const std::string record = wire::encode_record(self);
  if (self.group.size() > wire::max_group_name_bytes || self.group.contains('\0') ||
      record.size() > max_peer_record_bytes) {
    return fail(EINVAL, "the name of a cache's group or folder is too long");
  }
  const std::string key = keys::peer(self.group, self.client);
  SPATE_TRY(live_peers(transaction, {key + '\0', keys::peers().end}, swept_peers, now_s));
  SPATE_TRY(live_peers(transaction, keys::peers(), swept_peers, now_s));
  transaction.set(key, record);
  if (self.group.empty()) return wire::PeersReplyT{};
  wire::PeersReplyT reply = SPATE_TRY(
      live_peers(transaction, keys::peers(self.group), wire::max_group_members + 1, now_s));
  if (reply.peers.size() > wire::max_group_members) {
    return fail(EUSERS, "a cache group may have {} members", wire::max_group_members);
  }
  return reply;
}

}  // namespace spate::meta
