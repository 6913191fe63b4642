#include "capi/completions.h"

#include <algorithm>

namespace spate::capi {

size_t Completions::admit(size_t wanted) {
  const std::lock_guard lock(mutex_);
  const size_t count = std::min(wanted, depth_ - admitted_);
  admitted_ += count;
  return count;
}

void Completions::post(Completion completion) {
  const std::lock_guard lock(mutex_);
  ready_.push_back(std::move(completion));
  // One wake-up a batch: a switch of threads costs more than a small read does. It is sent under
  // the lock because the woken thread may destroy this object.
  if (ready_.size() == awaited_) enough_.notify_one();
}

Result<std::span<const Completion>> Completions::reap(size_t min, size_t max,
                                                      std::optional<Duration> timeout) {
  std::unique_lock lock(mutex_);
  SPATE_TRY(wait(lock, min, timeout));
  const size_t count = std::min(max, ready_.size());
  reaped_.clear();
  reaped_.reserve(count);
  while (reaped_.size() < count) {
    reaped_.push_back(std::move(ready_.front()));
    reaped_.back().file = {};
    ready_.pop_front();
  }
  admitted_ -= count;
  return reaped_;
}

Result<> Completions::drain() {
  std::unique_lock lock(mutex_);
  return wait(lock, admitted_, std::nullopt);
}

Result<> Completions::wait(std::unique_lock<std::mutex>& lock, size_t count,
                           std::optional<Duration> timeout) {
  if (awaited_ > 0) return fail(EBUSY, "another thread is waiting on the queue");
  const auto reached = [&] { return ready_.size() >= count; };
  awaited_ = count;
  if (timeout) {
    enough_.wait_for(lock, *timeout, reached);
  } else {
    enough_.wait(lock, reached);
  }
  awaited_ = 0;
  return {};
}

}  // namespace spate::capi
