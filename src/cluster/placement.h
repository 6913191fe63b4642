// Chooses the members of new chains. A pure function: the same input gives the same chains.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "wire/cluster_records_generated.h"

namespace spate::cluster {

// Enough that a failed disk's load falls on many others, few enough to keep the routing small.
inline constexpr uint32_t chains_per_disk = 24;

struct PlacementNode {
  NodeId id{};
  std::vector<DiskId> disks;  // At least one.
  std::string rack;           // Empty means one of its own.
};

// Head first.
using Members = std::vector<wire::ChainMember>;

// Chains that put each disk of `nodes` in at least `chains_per_disk`, or the first `limit` of them,
// which are spread evenly too. A disk gets more only when its node or rack is needed as a partner.
// Ties go to the earlier node and disk. Requires at least `replicas` nodes.
std::vector<Members> place_chains(std::span<const PlacementNode> nodes, uint32_t replicas,
                                  size_t limit = SIZE_MAX);

}  // namespace spate::cluster
