// Time and deferred work, as interfaces, so that a simulator can stand in for them.
#pragma once

#include "base/result.h"
#include "base/units.h"

namespace spate::io {

// Thread-safe.
class Clock {
 public:
  virtual ~Clock() = default;
  virtual TimePoint now() const { return std::chrono::steady_clock::now(); }
  virtual WallTime wall_time() const { return std::chrono::system_clock::now(); }
};

// Runs tasks one at a time. State that only its tasks touch needs no lock. Thread-safe.
class Scheduler : public Clock {
 public:
  // Runs `task` after those already posted, never from inside this call.
  virtual void post(Task task) = 0;
  virtual void post_after(Duration delay, Task task) = 0;
};

}  // namespace spate::io
