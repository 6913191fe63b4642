// A chain table: the chains that share a count of replicas. It has no record, because its id says
// all that does not follow from its chains.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "wire/cluster.h"
#include "wire/cluster_records_generated.h"

namespace spate::cluster {

inline constexpr uint32_t default_min_replicas = 2;
// Of a table other than the standard one, so that all of them fit in the routing.
inline constexpr size_t max_extra_table_chains = 16384;
// Every id is below this.
inline constexpr size_t table_id_limit = wire::max_replicas + 2;

struct Table {
  ChainTableId id{};
  uint32_t replicas = 0;
  uint32_t min_replicas = 0;
  // In order of id, the lost ones too.
  std::vector<ChainId> chains;
  uint32_t lost_chains = 0;

  // The rest is as of the last review. The sum over its chains.
  uint64_t bytes = 0;
  // Whether the cluster must have a node for each of its replicas: it is the standard table, or
  // holds data, or may for all that is known.
  bool in_use = true;
  // What its chains are healed to: `replicas`, unless it is not in use and nodes are lacking.
  uint32_t kept_replicas = 0;
};

// These two are part of the stored format. Requires 1 to wire::max_replicas.
ChainTableId table_with(const wire::ClusterRecordT& cluster, uint32_t replicas);
// Nothing if the cluster can have no such table.
std::optional<uint32_t> replicas_in(const wire::ClusterRecordT& cluster, ChainTableId table);

// Without chains. Requires an id that the cluster can have.
Table make_table(const wire::ClusterRecordT& cluster, ChainTableId id);

}  // namespace spate::cluster
