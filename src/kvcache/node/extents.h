// Runs of a disk's blocks, and sets of them.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "base/buffer.h"
#include "wire/kvcache.h"

namespace spate::kvcache {

using Extent = wire::CacheExtent;
using Extents = std::vector<Extent>;

inline constexpr uint64_t block_bytes = Buffer::page_bytes;
// Space is taken from the host, and given back, in aligned zones.
inline constexpr uint64_t zone_blocks = mib / block_bytes;

constexpr uint64_t blocks_for(uint64_t bytes) { return round_up(bytes, block_bytes) / block_bytes; }

// Where one part lies, of a value of `length` bytes that lies in `extents`.
Extents extents_of_part(const Extents& extents, uint32_t length, uint32_t part);

// Neighbours are merged. No extent given to it may be empty.
class ExtentSet {
 public:
  uint64_t blocks() const { return blocks_; }

  // Requires that none of it is in the set.
  void add(Extent extent);
  // False, with nothing changed, unless all of it is in the set.
  bool remove(Extent extent);

  // These name blocks of the set, and leave them in it.
  // The start of the shortest run that has so many blocks.
  std::optional<Extent> best_fit(uint64_t count) const;
  std::optional<Extent> lowest(uint64_t max_count) const;
  std::optional<Extent> longest(uint64_t max_count) const;
  // The highest run of whole zones. `max_count` is a multiple of a zone.
  std::optional<Extent> whole_zones(uint64_t max_count) const;

 private:
  void insert(uint64_t first, uint64_t count);
  void erase(uint64_t first, uint64_t count);

  std::map<uint64_t, uint64_t> count_by_first_;
  std::set<std::pair<uint64_t, uint64_t>> by_count_;  // The count, then the first block.
  std::map<uint64_t, Extent> zones_by_first_;  // The whole zones within each run that has any.
  uint64_t blocks_ = 0;
};

}  // namespace spate::kvcache
