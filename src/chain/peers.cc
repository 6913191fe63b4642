#include "chain/peers.h"

namespace spate::chain {
namespace {

constexpr Duration fetch_timeout = 3s;

Result<std::pair<wire::ChunkVersion, chunk::ChunkBytes>> read_copy(const Result<io::Reply>& reply) {
  if (!reply) return fail(reply.error());
  if (reply->segments.size() != 1) return fail(EPROTO, "malformed reply to a fetch");
  wire::FetchReplyT message = SPATE_TRY(wire::decode<wire::FetchReplyT>(reply->message.span()));
  return std::pair(message.version,
                   chunk::ChunkBytes{reply->segments.front(), std::move(message.checksums)});
}

}  // namespace

void Peers::set_routing(cluster::RoutingPtr routing) {
  routing_ = std::move(routing);
  for (const auto& node : routing_->message().nodes) {
    if (routing_->is_vacant(*node)) network_.disconnect(node->address);
  }
}

void Peers::call(NodeId node, io::Lane lane, io::Call call, Callback<io::Reply> done) {
  const wire::NodeRouteT* route = routing_->node(node);
  if (route == nullptr) return done(fail(EREMCHG, "node {} has no address", raw(node)));
  network_.call(route->address, lane, std::move(call), std::move(done));
}

std::vector<Peer> Peers::holders_of(const wire::ChunkKey& key, const wire::ChunkVersion& version,
                                    DiskId own_disk) {
  std::vector<Peer> peers;
  const wire::ChainT* chain = routing_->chain(key.chain());
  if (chain == nullptr) return peers;
  for (const wire::ChainMember& member : chain->members) {
    if (member.disk() == own_disk || member.state() == wire::ReplicaState::offline) continue;
    const auto fetch = [this, key, version, member](Buffer into, auto done) {
      wire::FetchRequestT request;
      request.disk = member.disk();
      request.key = key;
      request.version = version;
      io::Call fetching = io::make_call(request, fetch_timeout);
      fetching.landing = {std::move(into)};
      call(member.node(), io::Lane::read, std::move(fetching),
           [done = std::move(done)](Result<io::Reply> reply) mutable { done(read_copy(reply)); });
    };
    peers.emplace_back(fetch);
  }
  return peers;
}

}  // namespace spate::chain
