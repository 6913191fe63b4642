#include "sort/plan.h"

#include <gmock/gmock.h>

#include "sort/records.h"

namespace spate::sort {
namespace {

void check_fit(const Plan& plan, uint64_t memory_bytes) {
  const uint64_t lane_bytes = plan.lane_records * (record_bytes + Arranger::bytes_per_record);
  EXPECT_LE(lanes * (lane_bytes + plan.window_bytes) + 32 * mib, memory_bytes);
  // The leader holds its own, all of them, and their positions.
  EXPECT_LE(plan.samples * (2 * sizeof(Ordinal) + sizeof(uint64_t)) + 32 * mib, memory_bytes);
  EXPECT_LE(plan.samples, plan.records);
  EXPECT_LE(plan.partitions, max_parts);
  EXPECT_GE(plan.runs * plan.run_records, plan.records);
  EXPECT_GE(plan.lane_records, std::min(plan.run_records, plan.records));
  EXPECT_GE(plan.lane_records, std::min(plan.records / plan.partitions * 3 / 2, plan.records));
}

TEST(Plan, FitsTheMemoryOrIsRefusedWhateverTheRanks) {
  for (const uint64_t memory_bytes : {64 * mib, 512 * mib, 16 * gib, 1024 * gib}) {
    for (uint64_t records = 0; records < max_records; records = 3 * records + 1) {
      const bool is_workable = plan_sort(records, memory_bytes, 1).has_value();
      for (const uint32_t ranks : {1, 3, 500, 65'536}) {
        SCOPED_TRACE(fmt::format("{} records, {} bytes, {} ranks", records, memory_bytes, ranks));
        const Result<Plan> plan = plan_sort(records, memory_bytes, ranks);
        ASSERT_EQ(plan.has_value(), is_workable);
        if (plan) check_fit(*plan, memory_bytes);
      }
    }
  }
}

TEST(Plan, TheDocumentedSizesFit) {
  constexpr uint64_t tib = 1024 * gib;
  EXPECT_TRUE(plan_sort(4 * gib / record_bytes, 64 * mib, 1));
  EXPECT_TRUE(plan_sort(6 * tib / record_bytes, gib, 1));
  EXPECT_TRUE(plan_sort(111 * tib / record_bytes, 8 * gib, 1));
}

TEST(Plan, ARefusalNamesMemoryThatWouldDo) {
  const Result<Plan> plan = plan_sort(10'000'000'000, 64 * mib, 1);
  ASSERT_FALSE(plan);
  EXPECT_THAT(plan.error().message, ::testing::EndsWith("; 512.0 MiB would do"));
  EXPECT_TRUE(plan_sort(10'000'000'000, 512 * mib, 1));
}

}  // namespace
}  // namespace spate::sort
