// How a sort divides its input and its memory. Every rank works out the same.
#pragma once

#include "base/result.h"
#include "base/units.h"

namespace spate::sort {

inline constexpr uint64_t min_memory_bytes = 64 * mib;
inline constexpr uint64_t max_parts = 100'000;
// The threads of each rank. One computes while the other waits for storage.
inline constexpr unsigned lanes = 2;
// With this many, the chance that a partition outgrows a lane is under 1 in 10^10.
inline constexpr uint64_t samples_per_partition = 256;

struct Plan {
  uint64_t records = 0;
  // What a lane holds at a time, and may have on its way to or from storage.
  uint64_t lane_records = 0;
  uint64_t window_bytes = 0;
  // The first phase takes the input in runs, of which only the last may be shorter.
  uint64_t run_records = 0;
  uint64_t runs = 0;
  uint64_t partitions = 0;
  uint64_t samples = 0;
};

// The most that a lane should have in flight.
uint64_t window_bytes_for(uint64_t memory_bytes);

// Fails with EFBIG, naming the memory that would do, if two phases are not enough.
Result<Plan> plan_sort(uint64_t records, uint64_t memory_bytes, uint32_t ranks);

}  // namespace spate::sort
