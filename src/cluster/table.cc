#include "cluster/table.h"

#include <algorithm>

#include "base/check.h"
#include "base/units.h"

namespace spate::cluster {

ChainTableId table_with(const wire::ClusterRecordT& cluster, uint32_t replicas) {
  SPATE_CHECK(replicas >= 1 && replicas <= wire::max_replicas);
  return replicas == cluster.replicas ? ChainTableId::standard : ChainTableId{replicas + 1};
}

std::optional<uint32_t> replicas_in(const wire::ClusterRecordT& cluster, ChainTableId table) {
  for (uint32_t replicas = 1; replicas <= wire::max_replicas; ++replicas) {
    if (table_with(cluster, replicas) == table) return replicas;
  }
  return std::nullopt;
}

Table make_table(const wire::ClusterRecordT& cluster, ChainTableId id) {
  const std::optional<uint32_t> replicas = replicas_in(cluster, id);
  SPATE_CHECK(replicas.has_value());
  const uint32_t minimum = cluster.min_replicas != 0 ? cluster.min_replicas : default_min_replicas;
  return {.id = id,
          .replicas = *replicas,
          .min_replicas = std::min(minimum, *replicas),
          .kept_replicas = *replicas};
}

}  // namespace spate::cluster
