// Counts the requests whose handlers have returned without answering, so that the mount outlives
// them. Each is some caller's system call, or one of the kernel's few background requests, which
// bounds them. Thread-safe.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

namespace spate::fuse {

class LateReplies {
 public:
  struct Finish {
    void operator()(LateReplies* replies) const {
      const std::lock_guard lock(replies->mutex_);
      if (--replies->count_ == 0) replies->none_left_.notify_all();
    }
  };
  using Token = std::unique_ptr<LateReplies, Finish>;

  // For the callback that will answer to hold.
  Token expect() {
    const std::lock_guard lock(mutex_);
    ++count_;
    return Token(this);
  }

  void wait() {
    std::unique_lock lock(mutex_);
    none_left_.wait(lock, [this] { return count_ == 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable none_left_;
  size_t count_ = 0;
};

}  // namespace spate::fuse
