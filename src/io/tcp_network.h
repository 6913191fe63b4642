// The calling side of the TCP transport: one pipelined, authenticated connection for each address
// and lane, made when first needed.
#pragma once

#include <memory>

#include "io/cluster_key.h"
#include "io/event_loop.h"
#include "io/rpc.h"

namespace spate::io {

// Destroy the result only after the loop has stopped.
std::unique_ptr<Network> make_tcp_network(EventLoop& loop, ClusterKey key);

}  // namespace spate::io
