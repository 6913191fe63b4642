#include "fuse/request_loop.h"

#include <linux/fuse.h>
#include <pthread.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "base/thread_pool.h"
#include "base/units.h"

namespace spate::fuse {
namespace {

// Each handler that waits for a server holds a thread.
constexpr size_t max_request_threads = 64;
constexpr unsigned max_threads_on_duty = 16;
constexpr Duration stuck_after = 2ms;
// A larger write takes long to copy, and is likely to wait for memory.
constexpr size_t max_quick_write_bytes = 64 * kib;

bool is_usually_quick(const fuse_in_header& request) {
  switch (request.opcode) {
    case FUSE_LOOKUP:
    case FUSE_FORGET:
    case FUSE_BATCH_FORGET:
    case FUSE_GETATTR:
    case FUSE_GETXATTR:
    case FUSE_LISTXATTR:
    case FUSE_OPEN:
    case FUSE_READ:
    case FUSE_FLUSH:
    case FUSE_RELEASE:
    case FUSE_RELEASEDIR:
    case FUSE_INTERRUPT:
      return true;
    case FUSE_WRITE:
      return request.len <= sizeof request + sizeof(fuse_write_in) + max_quick_write_bytes;
    default:
      return false;
  }
}

}  // namespace

thread_local RequestLoop::Worker* RequestLoop::this_worker = nullptr;

Result<> RequestLoop::run() {
  std::unique_lock lock(mutex_);
  vacancies_ = std::clamp(std::thread::hardware_concurrency() / 2, 1U, max_threads_on_duty);
  hire();
  while (!ending_) {
    // It is cleared before the look, so a request that the look misses will set it.
    watching_ = false;
    if (relieve_stuck()) watching_ = true;
    watcher_.wait(lock, [this] { return watching_ || ending_; });
    watcher_.wait_for(lock, stuck_after, [this] { return ending_.load(); });
  }
  // A reader notices only when a signal interrupts its wait, which it may not have begun yet.
  for (Worker& worker : workers_) {
    while (!worker.ended) {
      if (worker.steps % 2 == 0) pthread_kill(worker.thread.native_handle(), SIGPIPE);
      watcher_.wait_for(lock, 10ms);
    }
  }
  lock.unlock();
  for (Worker& worker : workers_) worker.thread.join();
  if (error_ != 0) return fail_system(error_, "the mount failed");
  return {};
}

void RequestLoop::end(int error) {
  const std::lock_guard lock(mutex_);
  if (!ending_.exchange(true)) error_ = error;
  vacant_.notify_all();
  watcher_.notify_one();
}

void RequestLoop::step_aside() {
  if (this_worker == nullptr || !this_worker->on_duty) return;
  RequestLoop& loop = this_worker->loop;
  {
    const std::lock_guard lock(loop.mutex_);
    loop.relieve(*this_worker);
  }
  loop.vacant_.notify_one();
}

void RequestLoop::hire() {
  for (; !ending_ && spares_ < vacancies_ && workers_.size() < max_request_threads; ++spares_) {
    Worker& worker = workers_.emplace_back(*this);
    worker.thread = start_thread("spate-fuse", [this, &worker] { work(worker); });
  }
}

void RequestLoop::relieve(Worker& worker) {
  if (!worker.on_duty.exchange(false)) return;
  ++vacancies_;
  hire();
}

// Returns whether those on duty have had any work since the last look.
bool RequestLoop::relieve_stuck() {
  bool has_worked = false;
  for (Worker& worker : workers_) {
    if (!worker.on_duty) continue;
    const uint64_t steps = worker.steps;
    if (std::exchange(worker.steps_at_last_look, steps) != steps) {
      has_worked = true;
    } else if (steps % 2 == 1) {
      relieve(worker);
      vacant_.notify_one();
    }
  }
  return has_worked;
}

bool RequestLoop::wait_for_duty(Worker& worker) {
  if (worker.on_duty) return !ending_;
  std::unique_lock lock(mutex_);
  if (worker.steps > 0) ++spares_;  // A new one was counted when it was hired.
  vacant_.wait(lock, [this] { return vacancies_ > 0 || ending_; });
  if (ending_) return false;
  --spares_;
  --vacancies_;
  worker.on_duty = true;
  return true;
}

void RequestLoop::handle(Worker& worker, const fuse_buf& request) {
  ++worker.steps;
  if (!is_usually_quick(*static_cast<const fuse_in_header*>(request.mem))) {
    step_aside();
  } else if (!watching_) {
    const std::lock_guard lock(mutex_);
    if (!watching_.exchange(true)) watcher_.notify_one();
  }
  fuse_session_process_buf(&session_, &request);
  ++worker.steps;
}

void RequestLoop::work(Worker& worker) {
  this_worker = &worker;
  sigset_t wake_up;
  sigemptyset(&wake_up);
  sigaddset(&wake_up, SIGPIPE);
  pthread_sigmask(SIG_UNBLOCK, &wake_up, nullptr);

  fuse_buf request{};
  while (wait_for_duty(worker)) {
    const int size = fuse_session_receive_buf(&session_, &request);
    if (size == -EINTR) continue;
    if (size > 0) handle(worker, request);
    if (size <= 0 || fuse_session_exited(&session_) != 0) end(std::max(-size, 0));
  }
  std::free(request.mem);  // libfuse allocates it.
  const std::lock_guard lock(mutex_);
  worker.ended = true;
  watcher_.notify_one();
}

}  // namespace spate::fuse
