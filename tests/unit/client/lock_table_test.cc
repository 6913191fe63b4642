#include "client/lock_table.h"

#include <array>

#include "base/random.h"
#include "support/results.h"

namespace spate::client {
namespace {

using wire::LockMode;
using wire::LockRanges;

// The last cell stands for every byte from there on.
constexpr size_t model_cells = 24;
using ByteModes = std::array<LockMode, model_cells>;

uint64_t last_byte_of(size_t cell) {
  return cell == model_cells - 1 ? wire::last_lock_offset : cell;
}

LockRanges runs_of(const ByteModes& bytes) {
  LockRanges runs;
  for (size_t cell = 0; cell < model_cells; ++cell) {
    if (bytes[cell] == LockMode::none) continue;
    if (cell > 0 && bytes[cell - 1] == bytes[cell]) {
      runs.back().mutate_last(last_byte_of(cell));
    } else {
      runs.emplace_back(cell, last_byte_of(cell), bytes[cell]);
    }
  }
  return runs;
}

TEST(LockTable, RandomLocksMatchAMapOfBytes) {
  Random random(1);
  LockTable table;
  std::array<ByteModes, 3> model{};
  ByteModes strongest{};
  size_t refusals = 0;
  for (int step = 0; step < 20'000; ++step) {
    SCOPED_TRACE(step);
    const size_t owner = random.below(model.size());
    const size_t first = random.below(model_cells);
    const size_t last = first + random.below(model_cells - first);
    const auto mode = static_cast<LockMode>(random.below(3));
    const Lock lock{.range = {first, last_byte_of(last), mode}, .owner = LockOwner{owner}};

    bool blocked = false;
    bool weakens = false;
    bool covered = true;
    ByteModes strengthened = strongest;
    for (size_t cell = first; cell <= last; ++cell) {
      weakens |= model[owner][cell] > mode;
      covered &= strongest[cell] >= mode;
      strengthened[cell] = std::max(strongest[cell], mode);
      for (size_t other = 0; other < model.size(); ++other) {
        const LockMode held = other == owner ? LockMode::none : model[other][cell];
        blocked |=
            std::min(held, mode) != LockMode::none && std::max(held, mode) == LockMode::exclusive;
      }
    }
    ASSERT_EQ(table.would_weaken(lock), weakens);
    if (mode != LockMode::none) {
      LockRanges ranges = table.coverage();
      ASSERT_EQ(wire::covers(ranges, lock.range), covered);
      wire::strengthen(ranges, lock.range);
      ASSERT_EQ(ranges, runs_of(strengthened));
    }

    const std::optional<Obstacle> obstacle = table.find_obstacle(lock);
    ASSERT_EQ(obstacle.has_value(), blocked);
    if (obstacle) {
      ASSERT_EQ(std::ranges::count(runs_of(model[raw(*obstacle->owner)]), obstacle->range), 1);
      ++refusals;
      continue;
    }
    testing::must(table.set(lock));
    for (size_t cell = first; cell <= last; ++cell) {
      model[owner][cell] = mode;
      strongest[cell] = std::max({model[0][cell], model[1][cell], model[2][cell]});
    }
    ASSERT_EQ(table.coverage(), runs_of(strongest));
    ASSERT_TRUE(wire::is_valid(table.coverage()));
  }
  EXPECT_GT(refusals, 1000);
}

TEST(LockTable, AFullTableRefusesToSplitButStillMergesAndFrees) {
  LockTable table;
  const auto set = [&](uint64_t first, uint64_t last, LockMode mode) {
    return table.set({.range = {first, last, mode}});
  };
  for (uint64_t i = 0; i < wire::max_lock_ranges; ++i) {
    testing::must(set(4 * i, 4 * i + 2, LockMode::shared));
  }
  const LockRanges before = table.coverage();
  EXPECT_TRUE(testing::fails_with(set(1, 1, LockMode::none), ENOLCK));
  EXPECT_TRUE(testing::fails_with(set(1 * gib, 1 * gib, LockMode::shared), ENOLCK));
  EXPECT_EQ(table.coverage(), before);
  EXPECT_TRUE(set(3, 3, LockMode::shared));
  EXPECT_TRUE(set(0, wire::last_lock_offset, LockMode::none));
  EXPECT_TRUE(table.empty());
}

}  // namespace
}  // namespace spate::client
