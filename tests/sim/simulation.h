// One seed, from an empty cluster to an empty cluster.
#pragma once

#include "sim/world.h"

namespace spate::sim {

// Runs until so many operations have succeeded, adds to `probes`, and returns the trace's hash. It
// does not return if the seed fails.
uint64_t simulate(uint64_t seed, uint64_t operations, bool tracing, Probes& probes);

}  // namespace spate::sim
