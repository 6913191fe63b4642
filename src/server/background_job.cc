#include "server/background_job.h"

#include "base/log.h"
#include "base/thread_pool.h"

namespace spate::server {
namespace {

constexpr Duration warning_interval = 60s;

}  // namespace

BackgroundJob::BackgroundJob(std::string name, Duration interval, Step step)
    : name_(std::move(name)),
      interval_(interval),
      step_(std::move(step)),
      thread_(start_thread(name_, [this] { run(); })) {}

BackgroundJob::~BackgroundJob() {
  stop();
  thread_.join();
}

void BackgroundJob::hurry() {
  const std::lock_guard lock(mutex_);
  is_hurried_ = true;
  woken_.notify_one();
}

void BackgroundJob::stop() {
  const std::lock_guard lock(mutex_);
  stopping_ = true;
  woken_.notify_one();
}

void BackgroundJob::run() {
  TimePoint next_warning_at;
  Duration pause = interval_;
  std::unique_lock lock(mutex_);
  while (true) {
    woken_.wait_for(lock, pause, [this] { return stopping_ || is_hurried_; });
    if (stopping_) return;
    is_hurried_ = false;
    lock.unlock();
    const Result<bool> has_more = step_();
    lock.lock();
    pause = has_more.value_or(false) ? 0s : interval_;
    const TimePoint now = std::chrono::steady_clock::now();
    if (!has_more && !stopping_ && now >= next_warning_at) {
      log::warning("{} will try again: {}", name_, has_more.error().message);
      next_warning_at = now + warning_interval;
    }
  }
}

}  // namespace spate::server
