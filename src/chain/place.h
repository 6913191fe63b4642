// Where a disk stands in a chain.
#pragma once

#include <optional>

#include "base/result.h"
#include "cluster/routing.h"

namespace spate::chain {

// Counts serving members only.
struct Place {
  ChainVersion version{};
  size_t position = 0;
  std::optional<wire::ChainMember> successor;
  wire::ChainMember tail;

  bool is_head() const { return position == 0; }
  bool is_tail() const { return !successor; }
};

// Fails with EREMCHG unless `disk` serves in `chain`, at the `expected` version if one is given.
Result<Place> find_place(const cluster::Routing& routing, DiskId disk, ChainId chain,
                         std::optional<ChainVersion> expected = std::nullopt);

}  // namespace spate::chain
