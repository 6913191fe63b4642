// The serving side of the transports. It authenticates each connection, and stops reading from
// one whose requests hold their share of the lane's memory.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "io/address.h"
#include "io/cluster_key.h"
#include "io/event_loop.h"
#include "io/meters.h"
#include "io/rpc.h"
#include "io/traffic.h"
#include "wire/cluster_generated.h"

namespace spate::io {

namespace rdma {
class Fabric;
}

class Server {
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
    // Each takes 176 KiB of locked memory. Past this many, callers are left with TCP.
    size_t max_rdma_connections = 16384;
    // Whether a token is in force. Without this none is accepted. With it, the handler must keep
    // each to its rights.
    std::function<Result<>(const wire::TokenT&)> check_token;
  };

  // Chooses the loop that serves a new connection. Called on the loop that accepts.
  using LoopChooser = std::function<EventLoop&(Lane)>;

  // Binds the address, so that a busy port is reported before anything else starts.
  static Result<std::unique_ptr<Server>> listen(EventLoop& loop, ClusterKey key, Options options);

  // Destroy only after every loop that it uses has stopped, and before any of them is destroyed.
  virtual ~Server() = default;

  // Offers RDMA too, to the callers that ask for it. Call it before serve(), and not on the loop.
  virtual Result<> offer_rdma(rdma::Fabric& fabric) = 0;

  // Starts accepting. `handler` runs on the loop of the request's connection. The server answers
  // for its meters itself, and turns away the requests of a token that is no longer in force.
  virtual void serve(LoopChooser choose_loop, Handler handler) = 0;

  // The address as bound, with its real port.
  virtual Address address() const = 0;
  // Whether that is on loopback.
  virtual bool is_local() const = 0;

  // These are thread-safe, once it serves.
  virtual const Traffic& traffic() const = 0;
  virtual wire::TransportReportT transport() const = 0;
  virtual Meters& meters() = 0;
};

}  // namespace spate::io
