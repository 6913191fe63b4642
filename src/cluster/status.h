// Describes the cluster to an operator.
#pragma once

#include <vector>

#include "cluster/state.h"

namespace spate::cluster {

// What status needs beyond the state.
struct Outlook {
  // The nodes that can be given chains, and how many the first chains need.
  size_t usable_nodes = 0;
  size_t needed_nodes = 0;
  // A node that holds chains but lacks this routing spoils health.
  RoutingVersion needed_routing{};
  bool forming = false;
  // Nodes have just arrived, and whether to balance has not been decided yet.
  bool settling = false;
  uint32_t stuck_chains = 0;
};

// `meta_counters` are those of the meta server that runs the manager.
wire::StatusReplyT describe(const State& state, const Outlook& outlook,
                            const std::vector<wire::CounterT>& meta_counters);

// "1 chain", "2 chains".
std::string count_of(uint64_t count, std::string_view noun);

}  // namespace spate::cluster
