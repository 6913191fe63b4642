#include "kvcache/node/extents.h"

#include <algorithm>

namespace spate::kvcache {

Extents extents_of_part(const Extents& extents, uint32_t length, uint32_t part) {
  uint64_t to_skip = part * blocks_for(wire::cache_part_bytes);
  uint64_t to_take = blocks_for(wire::part_length(length, part));
  Extents found;
  for (const Extent& extent : extents) {
    const uint64_t skipped = std::min(to_skip, extent.count());
    const uint64_t taken = std::min(to_take, extent.count() - skipped);
    if (taken > 0) found.emplace_back(extent.first() + skipped, taken);
    to_skip -= skipped;
    to_take -= taken;
  }
  return found;
}

void ExtentSet::insert(uint64_t first, uint64_t count) {
  if (count == 0) return;
  count_by_first_.emplace(first, count);
  by_count_.emplace(count, first);
  blocks_ += count;
  const uint64_t begin = round_up(first, zone_blocks);
  const uint64_t end = round_down(first + count, zone_blocks);
  if (begin < end) zones_by_first_.emplace(first, Extent(begin, end - begin));
}

void ExtentSet::erase(uint64_t first, uint64_t count) {
  count_by_first_.erase(first);
  by_count_.erase({count, first});
  zones_by_first_.erase(first);
  blocks_ -= count;
}

void ExtentSet::add(Extent extent) {
  uint64_t first = extent.first();
  uint64_t end = first + extent.count();
  if (const auto next = count_by_first_.lower_bound(first); next != count_by_first_.end()) {
    const auto [next_first, next_count] = *next;
    SPATE_CHECK(next_first >= end);
    if (next_first == end) {
      erase(next_first, next_count);
      end += next_count;
    }
  }
  if (const auto next = count_by_first_.lower_bound(first); next != count_by_first_.begin()) {
    const auto [last_first, last_count] = *std::prev(next);
    SPATE_CHECK(last_first + last_count <= first);
    if (last_first + last_count == first) {
      erase(last_first, last_count);
      first = last_first;
    }
  }
  insert(first, end - first);
}

bool ExtentSet::remove(Extent extent) {
  const auto next = count_by_first_.upper_bound(extent.first());
  if (next == count_by_first_.begin()) return false;
  const auto [first, count] = *std::prev(next);
  const uint64_t before = extent.first() - first;
  if (before >= count || extent.count() > count - before) return false;
  erase(first, count);
  insert(first, before);
  insert(extent.first() + extent.count(), count - before - extent.count());
  return true;
}

std::optional<Extent> ExtentSet::best_fit(uint64_t count) const {
  const auto found = by_count_.lower_bound({count, 0});
  if (found == by_count_.end()) return std::nullopt;
  return Extent(found->second, count);
}

std::optional<Extent> ExtentSet::lowest(uint64_t max_count) const {
  if (blocks_ == 0) return std::nullopt;
  const auto [first, count] = *count_by_first_.begin();
  return Extent(first, std::min(count, max_count));
}

std::optional<Extent> ExtentSet::longest(uint64_t max_count) const {
  if (blocks_ == 0) return std::nullopt;
  const auto [count, first] = *by_count_.rbegin();
  return Extent(first, std::min(count, max_count));
}

std::optional<Extent> ExtentSet::whole_zones(uint64_t max_count) const {
  if (zones_by_first_.empty() || max_count == 0) return std::nullopt;
  const Extent& zones = zones_by_first_.rbegin()->second;
  return Extent(zones.first(), std::min(zones.count(), max_count));
}

}  // namespace spate::kvcache
