// Waits for several operations of one Scheduler, and reports the first failure among them.
#pragma once

#include <memory>
#include <utility>

#include "base/result.h"
#include "io/clock.h"

namespace spate::io {

// Make every branch within one task. `done` runs after the last of them, and in a later task even
// if they all end at once.
class FanIn {
 public:
  FanIn(Scheduler& scheduler, Callback<> done)
      : scheduler_(scheduler), state_(std::make_shared<State>(std::move(done))) {}
  FanIn(const FanIn&) = delete;
  FanIn& operator=(const FanIn&) = delete;
  ~FanIn() {
    if (--state_->branches == 0) scheduler_.post([done = branch()]() mutable { done({}); });
  }

  Callback<> branch() {
    ++state_->branches;
    return [state = state_](Result<> result) {
      if (state->result) state->result = std::move(result);
      if (--state->branches == 0) state->done(std::move(state->result));
    };
  }

 private:
  struct State {
    explicit State(Callback<> callback) : done(std::move(callback)) {}

    Callback<> done;
    Result<> result;
    size_t branches = 1;  // One is the FanIn's own.
  };

  Scheduler& scheduler_;
  std::shared_ptr<State> state_;
};

}  // namespace spate::io
