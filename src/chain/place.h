// Where a disk stands in a chain.
#pragma once

#include <optional>

#include "base/result.h"
#include "cluster/routing.h"

namespace spate::chain {

inline bool is_in_sync(wire::ReplicaState state) {
  return state == wire::ReplicaState::serving || state == wire::ReplicaState::leaving;
}

// Counts the members that updates pass through: all but those offline.
struct Place {
  ChainVersion version{};
  size_t position = 0;
  wire::ReplicaState state{};
  std::optional<wire::ChainMember> successor;
  // The last serving member, which says what is committed. Others may come after it.
  wire::ChainMember tail;
  // Enough nodes are in sync for a change to be acknowledged.
  bool writable = false;

  bool is_head() const { return position == 0; }
  bool is_last() const { return !successor; }
};

// Fails with EREMCHG unless updates of `chain` pass through `disk`, at the `expected` version if
// one is given.
Result<Place> find_place(const cluster::Routing& routing, DiskId disk, ChainId chain,
                         std::optional<ChainVersion> expected = std::nullopt);

// Whether the routing knows the chain, and has no use at all for this disk's chunks of it.
bool is_dismissed(const cluster::Routing& routing, DiskId disk, ChainId chain);

}  // namespace spate::chain
