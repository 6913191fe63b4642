// A Scheduler whose time moves, and whose tasks run, only when the test says so. One thread.
#pragma once

#include <map>

#include "io/clock.h"

namespace spate::testing {

class ManualScheduler final : public io::Scheduler {
 public:
  TimePoint now() const override { return TimePoint(elapsed_); }
  WallTime wall_time() const override { return WallTime(1'800'000'000s + elapsed_); }

  void post(Task task) override { post_after(0s, std::move(task)); }
  void post_after(Duration delay, Task task) override {
    tasks_.emplace(elapsed_ + delay, std::move(task));
  }

  // Runs the next task that is due within `horizon`, if there is one.
  bool step(Duration horizon = 0s) {
    if (tasks_.empty() || tasks_.begin()->first > elapsed_ + horizon) return false;
    auto next = tasks_.extract(tasks_.begin());
    elapsed_ = next.key();
    next.mapped()();
    return true;
  }

  // Lets `duration` pass, running every task that falls due.
  void advance(Duration duration = 0s) {
    const Duration end = elapsed_ + duration;
    while (step(end - elapsed_)) {
    }
    elapsed_ = end;
  }

  // Forgets every task, as a crash does.
  void drop_tasks() { tasks_.clear(); }

 private:
  Duration elapsed_ = 1h;
  std::multimap<Duration, Task> tasks_;
};

}  // namespace spate::testing
