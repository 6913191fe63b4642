// The one budget for a client's read-ahead and write-behind. Thread-safe.
//
// Read-ahead may take half of it, and write buffers that are still being filled a quarter. So a
// quarter is always free or on its way to storage, and a waiting writer cannot wait for ever.
#pragma once

#include <condition_variable>
#include <mutex>

#include "base/buffer.h"

namespace spate::client {

// It must outlive the buffers that it gives, which return their memory as they go.
class MemoryBudget {
 public:
  explicit MemoryBudget(size_t limit_bytes) : limit_bytes_(limit_bytes) {}

  // Waits for room.
  Buffer take_for_writing(size_t size);
  // Empty if there is no room.
  Buffer try_take_for_read_ahead(size_t size);

  // Whether a write buffer of this size may be kept to be filled further; if so, until let_go().
  bool try_keep_filling(size_t size);
  void let_go(size_t size);

  size_t used_bytes() const;

 private:
  Buffer allocate(size_t size, bool for_read_ahead);

  const size_t limit_bytes_;
  mutable std::mutex mutex_;
  std::condition_variable returned_;
  size_t used_bytes_ = 0;
  size_t read_ahead_bytes_ = 0;
  size_t filling_bytes_ = 0;
};

}  // namespace spate::client
