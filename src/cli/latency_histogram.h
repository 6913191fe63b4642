// Percentiles of any number of durations, in fixed memory and to within 1%.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/units.h"

namespace spate::cli {

class LatencyHistogram {
 public:
  LatencyHistogram();

  void add(Duration latency);
  void merge(const LatencyHistogram& other) { merge(other.buckets_, other.max_); }
  // What another process's buckets() and percentile(1) gave.
  void merge(std::span<const uint64_t> buckets, Duration max);
  const std::vector<uint64_t>& buckets() const { return buckets_; }

  uint64_t count() const { return count_; }
  // What `fraction` of the durations do not exceed. It errs on the high side. Zero if empty.
  Duration percentile(double fraction) const;

 private:
  std::vector<uint64_t> buckets_;
  uint64_t count_ = 0;
  Duration max_{};
};

}  // namespace spate::cli
