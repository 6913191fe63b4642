// The counts and histograms of one cache.
#pragma once

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "wire/kvcache.h"

namespace spate::kvcache {

using Count = wire::CacheCount;

// As in wire::CacheStats. The last bucket also has all that is larger.
struct Histogram {
  void add(uint64_t number);
  uint64_t total() const;
  // The highest number of the bucket that `fraction` of them do not pass. Zero if there are none.
  uint64_t percentile(double fraction) const;
  // How many there are, and the usual percentiles.
  std::vector<std::pair<const char*, uint64_t>> summary() const;

  std::array<uint64_t, 32> buckets{};
};

struct Tally {
  uint64_t& operator[](Count count) { return counts[raw(count)]; }
  uint64_t operator[](Count count) const { return counts[raw(count)]; }

  // What this release does not know is left out.
  void add(const wire::CacheStatsT& message);
  wire::CacheStatsT to_message() const;
  // Of the keys that gets asked for. Zero if there were none.
  double hit_rate() const;
  // Each with the name that users see.
  std::vector<std::pair<const char*, uint64_t>> named_counts() const;
  std::vector<std::pair<const char*, const Histogram*>> named_histograms() const;

  std::array<uint64_t, raw(Count::MAX) + 1> counts{};
  Histogram prefix_lengths;
  Histogram get_latency_us;
  Histogram put_latency_us;
};

}  // namespace spate::kvcache
