// Asks any serving replica of a chain where a file has data. It tries the others after a failure,
// and gives EIO at a deadline. It belongs to one Scheduler.
#pragma once

#include <set>

#include "client/retry.h"
#include "client/routing_source.h"
#include "io/clock.h"
#include "io/rpc.h"
#include "wire/storage.h"

namespace spate::client {

class ChunkMapper {
 public:
  ChunkMapper(io::Scheduler& scheduler, io::Network& network, RoutingSource& routing, uint64_t seed,
              Duration deadline);

  // Fills in the disk and the chain's version. ESTALE if the grant must be renewed.
  void map(wire::MapRequestT request, Callback<wire::MapReplyT> done);

 private:
  struct Attempt {
    wire::MapRequestT request;
    Callback<wire::MapReplyT> done;
    Retry retry;
    // Since the last pause: the disks asked, and a failure that waiting may mend.
    std::set<DiskId> tried;
    std::optional<Error> transient;
    Error last_failure;
  };

  void send(Attempt attempt);
  void on_reply(Attempt attempt, Result<wire::MapReplyT> reply);
  void pause(Attempt attempt);

  io::Scheduler& scheduler_;
  io::Network& network_;
  RoutingSource& routing_;
  const Duration deadline_;
  Random random_;
};

}  // namespace spate::client
