#include "sort/plan.h"

#include <algorithm>
#include <cerrno>

#include "base/text.h"
#include "sort/records.h"

namespace spate::sort {
namespace {

// The program, its client and the list of input files.
constexpr uint64_t overhead_bytes = 32 * mib;
// Work comes in about this many pieces for each lane, so that the lanes end together.
constexpr uint64_t pieces_per_lane = 8;
constexpr uint64_t min_piece_records = 4 * mib / record_bytes;
// The second phase reads each partition's share of each run. Smaller ones would waste the disks,
// and the samples of so many partitions would not fit in memory.
constexpr uint64_t min_share_bytes = 12 * kib;

uint64_t divide_up(uint64_t total, uint64_t piece) { return round_up(total, piece) / piece; }

Plan divide(uint64_t records, uint64_t memory_bytes, uint32_t ranks) {
  Plan plan{.records = records, .window_bytes = window_bytes_for(memory_bytes)};
  const uint64_t lane_bytes =
      (memory_bytes - overhead_bytes - memory_bytes / 32) / lanes - plan.window_bytes;
  const uint64_t room =
      std::min<uint64_t>(lane_bytes / (record_bytes + Arranger::bytes_per_record), UINT32_MAX);
  const uint64_t even = std::max(records / (pieces_per_lane * lanes * ranks), min_piece_records);
  const uint64_t most_partitions = std::min(max_parts, room * record_bytes / min_share_bytes);
  const uint64_t wanted = std::max(even, divide_up(records, most_partitions));

  const uint64_t partition_records = std::min(wanted, room * 2 / 3);
  plan.partitions = std::max<uint64_t>(divide_up(records, partition_records), 1);
  plan.run_records =
      std::min(std::max(wanted, divide_up(plan.partitions * min_share_bytes, record_bytes)), room);
  plan.runs = divide_up(records, plan.run_records);
  plan.lane_records = std::min({room, std::max(3 * partition_records, plan.run_records), records});
  plan.samples = plan.partitions > 1 ? plan.partitions * samples_per_partition : 0;
  return plan;
}

bool is_workable(const Plan& plan) {
  return plan.partitions <= max_parts &&
         plan.partitions * min_share_bytes <= plan.run_records * record_bytes;
}

}  // namespace

uint64_t window_bytes_for(uint64_t memory_bytes) {
  return std::clamp(round_down(memory_bytes / 16, mib), 4 * mib, 64 * mib);
}

Result<Plan> plan_sort(uint64_t records, uint64_t memory_bytes, uint32_t ranks) {
  if (memory_bytes < min_memory_bytes) {
    return fail(EINVAL, "a sort needs {} of memory or more", format_size(min_memory_bytes));
  }
  if (const Plan plan = divide(records, memory_bytes, ranks); is_workable(plan)) return plan;
  for (uint64_t more = min_memory_bytes; more <= 1024 * gib; more *= 2) {
    if (!is_workable(divide(records, more, ranks))) continue;
    return fail(EFBIG, "{} is too much to sort in {} of memory; {} would do",
                format_size(records * record_bytes), format_size(memory_bytes), format_size(more));
  }
  return fail(EFBIG, "{} is too much to sort", format_size(records * record_bytes));
}

}  // namespace spate::sort
