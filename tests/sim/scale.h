// A model of a large cluster: it forms, takes files, serves readers, loses a node and rebuilds.
#pragma once

#include <cstdint>

namespace spate::sim {

struct Scale {
  uint64_t nodes = 0;
  uint64_t disks = 16;  // Of each node.
  uint64_t clients = 500;
};

// Prints a Markdown table. The seed fails if a read does, or if the cluster does not heal.
void simulate_scale(uint64_t seed, const Scale& scale);

}  // namespace spate::sim
