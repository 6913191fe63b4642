#include "base/fork.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "base/units.h"

namespace spate {
namespace {

TEST(ForkGuards, ThatAlwaysOverlapAndNestStillLetAForkThrough) {
  std::atomic<int> turns = 0;
  // Each keeps its guard until the other has taken one, if it can.
  const auto take_turns = [&turns](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const ForkGuard guard;
      const int turn = ++turns;
      for (int i = 0; i < 200 && turns == turn; ++i) std::this_thread::sleep_for(1ms);
      const ForkGuard nested;
    }
  };
  const std::jthread first(take_turns);
  const std::jthread second(take_turns);
  while (turns < 10) std::this_thread::yield();

  const pid_t child = fork();
  if (child == 0) {
    const ForkGuard guard;
    _exit(7);
  }
  int status = 0;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(WEXITSTATUS(status), 7);
}

}  // namespace
}  // namespace spate
