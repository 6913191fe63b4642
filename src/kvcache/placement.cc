#include "kvcache/placement.h"

#include <algorithm>
#include <optional>

#include "base/random.h"

namespace spate::kvcache {

std::vector<uint32_t> owners_of(const wire::KeyDigest& key, std::span<const wire::CacheDisk> disks,
                                uint32_t replicas) {
  std::vector<uint32_t> owners;
  while (owners.size() < replicas) {
    std::optional<uint32_t> best;
    uint64_t best_score = 0;
    for (uint32_t i = 0; i < disks.size(); ++i) {
      const uint64_t score = mix64(key.high() ^ raw(disks[i].disk()));
      const auto shares_node = [&](uint32_t other) {
        return disks[other].node() == disks[i].node();
      };
      if (score < best_score || std::ranges::any_of(owners, shares_node)) continue;
      best = i;
      best_score = score;
    }
    if (!best) break;
    owners.push_back(*best);
  }
  return owners;
}

uint64_t share_bytes(const wire::CacheT& cache, std::span<const wire::CacheDisk> disks) {
  if (disks.empty()) return 0;
  return cache.capacity_bytes * std::min<uint64_t>(cache.replicas, disks.size()) / disks.size();
}

}  // namespace spate::kvcache
