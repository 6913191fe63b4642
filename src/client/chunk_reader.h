// Reads ranges of chunks from whichever replica is least busy, in one batch for each node, and
// verifies them. It steers round a slow node, tries the other replicas after a failure, and gives
// EIO at a deadline. It belongs to one Scheduler.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "client/node_traffic.h"
#include "client/retry.h"
#include "client/routing_source.h"
#include "io/clock.h"
#include "io/rpc.h"
#include "wire/storage.h"

namespace spate::client {

using GrantPtr = std::shared_ptr<const wire::GrantT>;

struct ChunkRead {
  GrantPtr grant;
  wire::ChunkKey key;
  uint32_t offset = 0;
  Buffer into;
  // Gets the count, which is short where the chunk ends; or ESTALE if the grant must be renewed.
  Callback<size_t> done;
};

class ChunkReader {
 public:
  ChunkReader(io::Scheduler& scheduler, io::Network& network, RoutingSource& routing, uint64_t seed,
              Duration deadline);

  void read(std::vector<ChunkRead> reads);
  void add_traffic_to(TrafficByNode& traffic) const;

 private:
  struct Attempt {
    ChunkRead read;
    Retry retry;
    wire::ReadItem item;
    // Sets of positions in the chain: the one now asked, those asked since the last pause, and
    // those that have failed in a way that waiting will not mend.
    uint32_t asked = 0;
    uint32_t tried = 0;
    uint32_t broken = 0;
  };

  struct Node {
    std::vector<Attempt> batch;  // Not sent yet.
    size_t batch_bytes = 0;
    size_t load = 0;  // The cost of all that it has been given and has not answered.
    TimePoint avoid_until;
    // A running mean of how long it takes for each unit of the load that it had, and its age.
    double seconds_per_cost = 0;
    TimePoint measured_at;
    uint64_t read_bytes = 0;
  };

  void route(const cluster::Routing& routing, Attempt attempt);
  std::optional<size_t> choose_replica(const cluster::Routing& routing, const wire::ChainT& chain,
                                       uint32_t excluded);
  void send_batches();
  void send_batch(NodeId id, Node& node);
  void on_reply(NodeId id, std::vector<Attempt> batch, const Result<io::Reply>& reply);
  void note_speed(Node& node, Duration taken, size_t load);
  void report_damage(NodeId id, const Attempt& attempt);
  void on_failure(Attempt attempt, const Error& error);

  io::Scheduler& scheduler_;
  io::Network& network_;
  RoutingSource& routing_;
  const Duration deadline_;
  Random random_;
  std::map<NodeId, Node> nodes_;
  std::vector<NodeId> with_batches_;
  bool send_posted_ = false;
};

}  // namespace spate::client
