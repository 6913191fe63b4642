// Simulated time, chance and processes. Everything that happens is a task in one queue.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <map>
#include <queue>
#include <string>
#include <vector>

#include "base/random.h"
#include "io/clock.h"

namespace spate::sim {

class Process;

// How often each thing of interest has happened.
using Probes = std::map<std::string, uint64_t, std::less<>>;

class World {
 public:
  World(uint64_t seed, bool tracing, Probes& probes)
      : random_(mix64(seed)), tracing_(tracing), probes_(probes) {}

  // The true time since the start, which no process can see.
  Duration now() const { return now_; }
  WallTime wall_start() const { return wall_start_; }
  void advance_wall_clocks(Duration step) { wall_start_ += step; }

  // With a process, the task waits while that is paused, and is dropped if it crashes.
  void after(Duration delay, Task task, Process* process = nullptr);
  void run_for(Duration duration);
  // Looks at `is_done` every `step`. Returns false if it is still false after `limit`.
  bool run_until(const std::function<bool()>& is_done, Duration step, Duration limit);

  uint64_t draw() { return random_.next(); }
  size_t below(size_t bound) { return random_.below(bound); }
  bool percent(unsigned chance) { return below(100) < chance; }
  Duration between(Duration least, Duration most) {
    return least + Duration(random_.below((most - least).count() + 1));
  }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  void count(std::string_view probe, uint64_t times = 1);

  // The hash covers the time and order of all tasks, and whatever is noted.
  void note(uint64_t fact) { trace_hash_ = mix64(trace_hash_ + fact); }
  uint64_t trace_hash() const { return trace_hash_; }
  bool tracing() const { return tracing_; }
  template <class... Args>
  void trace(fmt::format_string<Args...> format, Args&&... args) const {
    if (tracing_) print(fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  // The heap moves only these, and the tasks stay in their slots.
  struct Event {
    Duration time;
    uint32_t order;
    uint32_t slot;

    bool operator<(const Event& other) const {
      return time != other.time ? time > other.time : order > other.order;
    }
  };
  struct Slot {
    Task task;
    Process* process = nullptr;
    uint32_t life = 0;
  };

  void print(std::string_view line) const;

  Random random_;
  const bool tracing_;
  Probes& probes_;
  Duration now_{};
  WallTime wall_start_{1'800'000'000s};
  uint64_t trace_hash_ = 0;
  uint32_t next_order_ = 0;
  std::priority_queue<Event> events_;
  std::vector<Slot> slots_;
  std::vector<uint32_t> free_slots_;
};

// A machine's one process, through all of its lives, with the machine's own clock.
class Process final : public io::Scheduler {
 public:
  Process(World& world, std::string name);

  TimePoint now() const override { return TimePoint(boot_offset_ + elapsed()); }
  WallTime wall_time() const override { return world_.wall_start() + elapsed(); }
  void post(Task task) override { world_.after(0s, std::move(task), this); }
  void post_after(Duration delay, Task task) override;

  // Also its address.
  const std::string& name() const { return name_; }
  // Rises with each crash.
  uint32_t life() const { return life_; }

  // Its tasks and messages wait, while its clock runs on.
  void pause() { paused_ = true; }
  void resume();
  // Drops all of its tasks.
  void crash();

 private:
  friend class World;
  static constexpr int64_t true_rate = 1024;

  Duration elapsed() const { return world_.now() * rate_ / true_rate; }

  World& world_;
  const std::string name_;
  const int64_t rate_;
  const Duration boot_offset_;
  uint32_t life_ = 0;
  bool paused_ = false;
  std::vector<Task> waiting_;
};

}  // namespace spate::sim
