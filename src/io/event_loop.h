// A Scheduler with a thread of its own, which also waits for sockets and disks.
#pragma once

#include <memory>
#include <string>
#include <type_traits>

#include "base/wait.h"
#include "io/clock.h"

namespace asio {
class io_context;  // NOLINT(readability-identifier-naming)
}

namespace spate::io {

// To shut down: stop() the loop, destroy the objects that its tasks use, then destroy the loop.
// Those objects need not guard against a task that runs after they are gone.
class EventLoop final : public Scheduler {
 public:
  explicit EventLoop(const std::string& thread_name);
  ~EventLoop() override;

  void post(Task task) override;
  void post_after(Duration delay, Task task) override;

  // Runs `task` at once on the loop's own thread, and posts it from any other.
  void dispatch(Task task);

  // Runs `function`, which returns a Result, on the loop and waits for it. Not from the loop.
  template <class Function>
  auto run(Function function) {
    using Value = typename std::invoke_result_t<Function>::value_type;
    return wait_for<Value>([&](Callback<Value> done) {
      post([&function, done = std::move(done)]() mutable { done(function()); });
    });
  }

  // Calls `on_readable` on the loop each time that `descriptor` becomes readable, until the loop
  // stops. It must drain the descriptor. The loop watches a duplicate of its own.
  Result<> watch(int descriptor, Task on_readable);

  // Waits for the running task, and runs no other. Not from the loop. May be repeated.
  void stop();

  asio::io_context& context();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace spate::io
