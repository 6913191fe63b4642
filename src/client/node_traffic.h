// The file data that a client has moved, by storage node. A write counts at every replica.
#pragma once

#include <cstdint>
#include <map>

#include "wire/storage.h"

namespace spate::client {

struct NodeTraffic {
  uint64_t read_bytes = 0;
  uint64_t written_bytes = 0;
};

using TrafficByNode = std::map<NodeId, NodeTraffic>;

}  // namespace spate::client
