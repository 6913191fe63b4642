// Chooses the syncs to begin: to repair chains, the worst first; then to empty draining nodes and
// part replicas that share a rack; and when none of that is left, to level the disks. A pure
// function: the same input gives the same moves.
#pragma once

#include <vector>

#include "cluster/state.h"

namespace spate::cluster {

// As source or target.
inline constexpr uint32_t max_syncs_per_disk = 4;

struct Move {
  ChainId chain{};
  // New to the chain, or an offline member that has returned.
  DiskId target{};
  // The member that it replaces. None in a repair.
  DiskId outgoing{};
};

struct Plan {
  // At most one for each chain.
  std::vector<Move> moves;
  // Those that need a repair or a drain, for which no disk will do.
  uint32_t stuck_chains = 0;
};

struct PlanOptions {
  TimePoint now;
  // False while nodes are still arriving.
  bool may_balance = true;
  // Counts the calls. In a large cluster it picks which pairs of disks are compared this time.
  uint64_t round = 0;
};

Plan choose_moves(const State& state, const PlanOptions& options);

}  // namespace spate::cluster
