// The serving side of the TCP transport. It authenticates each connection, and stops reading from
// one whose requests hold their share of the lane's memory.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "io/address.h"
#include "io/cluster_key.h"
#include "io/event_loop.h"
#include "io/rpc.h"

namespace spate::io {

class TcpServer {
 public:
  struct Options {
    // Port 0 picks a free one.
    Address listen;
    // What the requests and replies of one lane may hold on one loop, and of one connection.
    size_t lane_bytes = 96 * mib;
    size_t connection_bytes = 24 * mib;
    // A peer is dropped if it takes this long to authenticate, or to move on within a frame.
    Duration stall_timeout = 20s;
    // Zero means what the process's limit on descriptors leaves room for.
    size_t max_connections = 0;
    // If given, serves the connections that carry storage nodes' heartbeats.
    EventLoop* heartbeat_loop = nullptr;
  };

  // Chooses the loop that serves a new connection. Called on the loop that accepts.
  using LoopChooser = std::function<EventLoop&(Lane)>;

  // Binds the address, so that a busy port is reported before anything else starts.
  static Result<std::unique_ptr<TcpServer>> listen(EventLoop& loop, ClusterKey key,
                                                   Options options);

  // Destroy only after every loop that it uses has stopped, and before any of them is destroyed.
  virtual ~TcpServer() = default;

  // Starts accepting. `handler` runs on the loop of the request's connection.
  virtual void serve(LoopChooser choose_loop, Handler handler) = 0;

  // The address as bound, with its real port.
  virtual Address address() const = 0;
};

}  // namespace spate::io
