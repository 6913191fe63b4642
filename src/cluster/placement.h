// Chooses the members of new chains. A pure function: the same input gives the same chains.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "wire/cluster_records_generated.h"

namespace spate::cluster {

// Enough that a failed disk's load falls on many others, few enough to keep the routing small.
inline constexpr uint32_t chains_per_disk = 24;

struct PlacementNode {
  NodeId id{};
  std::vector<DiskId> disks;  // At least one.
};

// Head first.
using Members = std::vector<wire::ChainMember>;

// The chains to add to `existing` so that each disk of `nodes` is in at least `chains_per_disk`.
// A disk gets more only when its node is needed as a partner. Requires at least `replicas` nodes.
std::vector<Members> place_chains(std::span<const PlacementNode> nodes,
                                  std::span<const wire::ChainRecordT> existing, uint32_t replicas);

}  // namespace spate::cluster
