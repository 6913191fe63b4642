// Chunk operations against the storage nodes, retried until a deadline. It belongs to one
// Scheduler.
#pragma once

#include <vector>

#include "cluster/routing.h"
#include "io/clock.h"
#include "io/rpc.h"
#include "wire/storage.h"

namespace spate::client {

// Thread-safe.
class RoutingSource {
 public:
  virtual ~RoutingSource() = default;
  // Never null.
  virtual cluster::RoutingPtr routing() const = 0;
  // Says that the routing seems out of date. Does not wait.
  virtual void refresh_routing() = 0;
};

}  // namespace spate::client
