#include <future>

#include "client/memory_budget.h"
#include "client/write_order.h"
#include "support/results.h"

namespace spate::client {
namespace {

constexpr Epoch first = Epoch::first;

TEST(WriteOrder, ALengthWaitsForEveryEarlierWrite) {
  WriteOrder order;
  const auto early = order.begin();
  const auto late = order.begin();
  order.finish(late, {first, 200});
  EXPECT_EQ(order.stored().end, 0);
  EXPECT_EQ(order.retired(), 0);
  order.finish(early, {first, 100});
  EXPECT_EQ(order.stored().end, 200);
  EXPECT_EQ(order.retired(), late);
}

TEST(WriteOrder, WritesFromBeforeATruncationDoNotCount) {
  WriteOrder order;
  order.finish(order.begin(), {first, 1000});
  order.finish(order.begin(), {Epoch{2}, 10});
  order.finish(order.begin(), {first, 2000});
  EXPECT_EQ(order.stored().epoch, Epoch{2});
  EXPECT_EQ(order.stored().end, 10);
}

TEST(WriteOrder, TheLengthStopsAtABufferedWriteThatFailed) {
  WriteOrder order;
  const std::array tickets{order.begin(), order.begin(), order.begin(), order.begin()};
  order.finish(tickets[2], {first, 300});
  order.disown_from(tickets[1]);
  order.finish(tickets[1], {});
  order.finish(tickets[3], {first, 400});
  order.finish(tickets[0], {first, 100});
  EXPECT_EQ(order.stored().end, 100);
  order.finish(order.begin(), {first, 150});
  EXPECT_EQ(order.stored().end, 150);
}

TEST(WriteOrder, SpaceIsPublishedWithTheLengthThatCoversIt) {
  WriteOrder order;
  const std::array tickets{order.begin(), order.begin()};
  for (const auto ticket : tickets) order.count_bytes(ticket, 4096);
  order.finish(tickets[1], {first, 8192});
  EXPECT_EQ(order.begun_bytes(), 8192);
  EXPECT_EQ(order.retired_bytes(), 0);
  order.finish(tickets[0], {first, 4096});
  EXPECT_EQ(order.retired_bytes(), 8192);
}

TEST(MemoryBudget, ReadAheadGetsHalfReadsAnEighthAndWritersTheRest) {
  MemoryBudget budget(16 * mib);
  std::vector<Buffer> held(9);
  for (Buffer& buffer : held) buffer = budget.try_take_for_read_ahead(mib);
  EXPECT_FALSE(held[7].empty());
  EXPECT_TRUE(held[8].empty());
  for (int i = 0; i < 6; ++i) held.push_back(budget.take_for_writing(mib));
  for (int i = 0; i < 2; ++i) held.push_back(budget.try_take_for_reading(mib));
  EXPECT_TRUE(budget.try_take_for_reading(1).empty());
  EXPECT_EQ(budget.used_bytes(), 16 * mib);
  held.clear();
  EXPECT_EQ(budget.used_bytes(), 0);
}

TEST(MemoryBudget, AWriterWaitsUntilMemoryComesBack) {
  MemoryBudget budget(8 * mib);
  std::vector<Buffer> held(7);
  for (Buffer& buffer : held) buffer = budget.take_for_writing(mib);
  EXPECT_TRUE(budget.try_take_for_read_ahead(1).empty());
  auto waiter = std::async(std::launch::async, [&] { return budget.take_for_writing(mib); });
  held.pop_back();
  const Buffer taken = waiter.get();
  EXPECT_EQ(budget.used_bytes(), 7 * mib);
}

TEST(MemoryBudget, AThousandReadersTakeTurnsWithinIt) {
  MemoryBudget budget(16 * mib);
  std::deque<std::pair<int, Buffer>> under_way;
  for (int reader = 0; reader < 1000; ++reader) {
    if (Buffer memory = budget.try_take_for_reading(mib); !memory.empty()) {
      under_way.emplace_back(reader, std::move(memory));
      continue;
    }
    budget.take_for_reading(
        mib, [&, reader](Buffer memory) { under_way.emplace_back(reader, std::move(memory)); });
  }
  EXPECT_EQ(under_way.size(), 10);  // Their own eighth, and the half that read-ahead is not using.
  for (int reader = 0; reader < 1000; ++reader) {
    ASSERT_FALSE(under_way.empty());
    const auto finished = std::move(under_way.front());
    under_way.pop_front();
    EXPECT_EQ(finished.first, reader);
    EXPECT_LE(budget.used_bytes(), 10 * mib);
  }
  EXPECT_EQ(budget.used_bytes(), 0);
}

TEST(MemoryBudget, OnlyAQuarterMayWaitToBeFilled) {
  MemoryBudget budget(4 * mib);
  EXPECT_TRUE(budget.try_keep_filling(mib));
  EXPECT_FALSE(budget.try_keep_filling(1));
  budget.let_go(mib);
  EXPECT_TRUE(budget.try_keep_filling(1));
}

}  // namespace
}  // namespace spate::client
