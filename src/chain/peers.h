// One disk's calls to the other storage nodes, by its current routing.
#pragma once

#include "chain/mender.h"
#include "chain/place.h"
#include "io/rpc.h"

namespace spate::chain {

class Peers {
 public:
  explicit Peers(io::Network& network) : network_(network) {}

  const cluster::Routing& routing() const { return *routing_; }
  // Gives up the calls to nodes that it shows to be down.
  void set_routing(cluster::RoutingPtr routing);

  // `done` may run inside the call.
  void call(NodeId node, io::Lane lane, io::Call call, Callback<io::Reply> done);

  template <class Request>
  void ask(NodeId node, io::Lane lane, const Request& request, Duration timeout,
           Callback<wire::ReplyTo<Request>> done) {
    call(node, lane, io::make_call(request, timeout), io::decoding(std::move(done)));
  }

  // The other replicas that may hold some of the chunk's blocks.
  std::vector<Peer> holders_of(const wire::ChunkKey& key, const wire::ChunkVersion& version,
                               DiskId own_disk);

 private:
  io::Network& network_;
  cluster::RoutingPtr routing_ = std::make_shared<cluster::Routing>();
};

}  // namespace spate::chain
