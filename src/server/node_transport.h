// Decides whether a storage node uses RDMA, and keeps the reason if not.
#pragma once

#include <memory>

#include "chain/node_agent.h"
#include "io/network.h"
#include "io/server.h"
#include "io/transport.h"

namespace spate::server {

// It must outlive the node's loops.
class NodeTransport {
 public:
  NodeTransport();
  ~NodeTransport();

  // Before `listener` serves. Fails only if RDMA is required.
  Result<> start(io::TransportOptions options, io::Server& listener);

  std::unique_ptr<io::Network> make_network(io::EventLoop& loop, const io::ClusterKey& key);
  // Thread-safe, while the listener lives.
  chain::TransportStatus status() const;

 private:
  const io::Server* listener_ = nullptr;
  std::unique_ptr<io::rdma::Fabric> fabric_;  // Null with TCP alone.
  std::string problem_;
  bool needs_attention_ = false;
};

}  // namespace spate::server
