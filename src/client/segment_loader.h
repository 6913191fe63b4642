// Has storage nodes load segments of backed files from their buckets. Every client asks the same
// node for a segment, so it is fetched once. It waits for as long as the node is at work, and gives
// EIO once failures have gone on until a deadline. It belongs to one Scheduler.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "client/retry.h"
#include "client/routing_source.h"
#include "io/clock.h"
#include "io/rpc.h"
#include "wire/bucket.h"

namespace spate::client {

class SegmentLoader {
 public:
  SegmentLoader(io::Scheduler& scheduler, io::Network& network, RoutingSource& routing,
                uint64_t seed, Duration deadline)
      : scheduler_(scheduler),
        network_(network),
        routing_(routing),
        deadline_(deadline),
        random_(seed) {}

  // `chain` is that of the segment's first chunk. Gives the bytes that had to be fetched, or ESTALE
  // if the file is no longer backed.
  void load(const wire::LoadRequestT& request, ChainId chain, Callback<uint64_t> done);

 private:
  struct Load {
    wire::LoadRequestT request;
    ChainId chain{};
    std::optional<Retry> retry;  // From the first failure on.
    std::vector<Callback<uint64_t>> waiting;
  };
  using Loads = std::map<std::tuple<InodeId, Epoch, uint64_t>, Load>;

  void send(Loads::iterator load);
  void on_reply(Loads::iterator load, const Result<wire::LoadReplyT>& reply);
  void finish(Loads::iterator load, const Result<uint64_t>& outcome);

  io::Scheduler& scheduler_;
  io::Network& network_;
  RoutingSource& routing_;
  const Duration deadline_;
  Random random_;
  Loads loads_;
};

}  // namespace spate::client
