#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <latch>

namespace spate {
namespace {

TEST(ThreadPools, LetOwnersTakeTurnsAndKeepEachOnesOrder) {
  std::string order;
  std::latch all_posted(1);
  {
    ThreadPool pool("test", 1);
    pool.post([&] { all_posted.wait(); });
    const int greedy = 0;
    const int quiet = 0;
    for (const char name : {'a', 'b', 'c', 'd'}) pool.post([&, name] { order += name; }, &greedy);
    for (const char name : {'X', 'Y'}) pool.post([&, name] { order += name; }, &quiet);
    all_posted.count_down();
  }
  EXPECT_EQ(order, "aXbYcd");
}

TEST(ThreadPools, RunAsManyTasksAtOnceAsTheyMayWhateverCameBefore) {
  constexpr int threads = 4;
  std::deque<std::latch> rounds;
  ThreadPool pool("test", threads);
  for (int round = 0; round < 200; ++round) {
    std::latch& together = rounds.emplace_back(threads);
    for (int i = 0; i < threads; ++i) pool.post([&together] { together.arrive_and_wait(); });
    together.wait();
  }
  EXPECT_TRUE(rounds.back().try_wait());
}

}  // namespace
}  // namespace spate
