// Where the data path gets its routing. Thread-safe.
#pragma once

#include "cluster/routing.h"

namespace spate::client {

class RoutingSource {
 public:
  virtual ~RoutingSource() = default;
  // Never null.
  virtual cluster::RoutingPtr routing() const = 0;
  // Says that the routing seems out of date. Does not wait.
  virtual void refresh_routing() = 0;
};

}  // namespace spate::client
