// Sends changes to the heads of chains, retrying until a deadline, after which they give EIO.
// It belongs to one Scheduler.
#pragma once

#include <vector>

#include "client/chunk_client.h"

namespace spate::client {

class ChunkWriter {
 public:
  ChunkWriter(io::Scheduler& scheduler, io::Network& network, RoutingSource& routing,
              ClientId client, Duration deadline);

  // Up to wire::max_cuts_per_request. Succeeds once every replica has them all.
  void cut(ChainId chain, std::vector<wire::Cut> cuts, Callback<> done);
};

}  // namespace spate::client
