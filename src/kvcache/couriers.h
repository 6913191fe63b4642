// The threads and connections by which a client reaches the disks of a cache. They are not those
// of its files, since a cache gives up on a slow node at once and a file never does. Thread-safe.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "client/options.h"
#include "client/routing_source.h"
#include "io/network.h"

namespace spate::kvcache {

class Couriers {
 public:
  Couriers(const client::Options& options, const io::ClusterKey& key, io::rdma::Fabric& fabric,
           client::RoutingSource& routing);
  ~Couriers();

  // Sends once. A node that is down, or has just kept a call waiting in vain, is not even tried.
  // Requests for statistics keep their order. `done` never runs inside this call.
  void send(NodeId node, io::Call call, Callback<io::Reply> done);

  io::Scheduler& scheduler() { return couriers_.front()->loop; }

 private:
  struct Courier {
    io::EventLoop loop{"spate-cache"};
    std::unique_ptr<io::Network> network;
  };
  // A node that is slow to write may still be quick to read.
  using Way = std::pair<NodeId, io::Lane>;

  Result<std::string> address_of(Way way, TimePoint now);
  void carry(Courier& courier, Way way, io::Call call, Callback<io::Reply> done);

  client::RoutingSource& routing_;
  std::vector<std::unique_ptr<Courier>> couriers_;
  std::atomic<size_t> turn_ = 0;
  std::mutex mutex_;
  std::map<Way, TimePoint> shunned_until_;
};

}  // namespace spate::kvcache
