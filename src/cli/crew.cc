#include "cli/crew.h"

namespace spate::cli {

void Crew::run(Task task) {
  std::unique_lock lock(mutex_);
  if (unfinished_ >= 8 * threads) {
    lock.unlock();
    return task();
  }
  ++unfinished_;
  lock.unlock();
  pool_.post([this, task = std::move(task)]() mutable {
    task();
    task = nullptr;  // Its captures may hold an Afterwards, which is part of the work.
    const std::lock_guard finished(mutex_);
    if (--unfinished_ == 0) idle_.notify_all();
  });
}

void Crew::wait() {
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [this] { return unfinished_ == 0; });
}

Afterwards afterwards(Task task) {
  return {nullptr, [task = std::move(task)](void*) mutable { task(); }};
}

}  // namespace spate::cli
