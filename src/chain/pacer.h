// Spreads background work out to a steady rate.
#pragma once

#include <algorithm>

#include "base/units.h"

namespace spate::chain {

class Pacer {
 public:
  explicit Pacer(uint64_t bytes_per_s) : bytes_per_s_(std::max<uint64_t>(bytes_per_s, 1)) {}

  // How long to wait before working on a chunk of this size. Even a small one costs a disk access.
  Duration reserve(TimePoint now, uint32_t size_bytes) {
    const TimePoint start = std::max(now, free_at_);
    free_at_ =
        start + Duration(std::max<uint64_t>(size_bytes, 16 * kib) * std::nano::den / bytes_per_s_);
    return start - now;
  }

 private:
  const uint64_t bytes_per_s_;
  TimePoint free_at_;
};

}  // namespace spate::chain
