// Bounds the memory that many threads hold together, by making them wait. Thread-safe.
#pragma once

#include <condition_variable>
#include <mutex>

#include "base/buffer.h"

namespace spate::bucket {

// It must outlive its buffers.
class Allowance {
 public:
  explicit Allowance(size_t limit_bytes) : limit_bytes_(limit_bytes) {}

  // One that is larger than the limit waits until it is alone.
  Buffer take(size_t size) {
    std::unique_lock lock(mutex_);
    returned_.wait(lock, [&] { return used_bytes_ == 0 || used_bytes_ + size <= limit_bytes_; });
    used_bytes_ += size;
    lock.unlock();
    Buffer pages = Buffer::allocate_pages(size);
    const std::span<std::byte> bytes = pages.span();
    auto give_back = [this, size, pages = std::move(pages)](void*) mutable {
      pages = {};
      const std::lock_guard returning(mutex_);
      used_bytes_ -= size;
      returned_.notify_all();
    };
    return {std::shared_ptr<void>(bytes.data(), std::move(give_back)), bytes};
  }

 private:
  const size_t limit_bytes_;
  std::mutex mutex_;
  std::condition_variable returned_;
  size_t used_bytes_ = 0;
};

}  // namespace spate::bucket
