// The calling side of the transports: one pipelined, authenticated connection for each address and
// lane, made when first needed.
#pragma once

#include <memory>

#include "io/cluster_key.h"
#include "io/event_loop.h"
#include "io/rpc.h"

namespace spate::io {

namespace rdma {
class Fabric;
}

// Destroy the result of either only after the loop has stopped.
std::unique_ptr<Network> make_tcp_network(EventLoop& loop, ClusterKey key);
// The lanes of file data use RDMA with each server that offers it. Where it fails they go on by TCP
// until it works again, unless the fabric is required.
std::unique_ptr<Network> make_network(EventLoop& loop, ClusterKey key, rdma::Fabric& fabric);

}  // namespace spate::io
