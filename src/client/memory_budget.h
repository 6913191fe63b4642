// The one budget for the bytes that a client buffers: for reads under way, read-ahead and
// write-behind. Thread-safe.
//
// An eighth is kept for reads. Of the whole, read-ahead may take half, which reads may borrow from,
// and write buffers that are still being filled a quarter. So an eighth is always free or on its
// way to storage, and neither a reader nor a writer can wait for ever.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

#include "base/buffer.h"

namespace spate::client {

// It must outlive the buffers that it gives, which return their memory as they go.
class MemoryBudget {
 public:
  using Taker = std::move_only_function<void(Buffer)>;

  explicit MemoryBudget(size_t limit_bytes) : limit_bytes_(limit_bytes) {}

  // Waits for room.
  Buffer take_for_writing(size_t size);
  // These give an empty buffer if there is no room.
  Buffer try_take_for_read_ahead(size_t size);
  Buffer try_take_for_reading(size_t size);
  // Readers get their turns in order, in this call or wherever a buffer goes, under any lock.
  void take_for_reading(size_t size, Taker taker);

  // Whether a write buffer of this size may be kept to be filled further; if so, until let_go().
  bool try_keep_filling(size_t size);
  void let_go(size_t size);

  size_t used_bytes() const;

 private:
  enum class Use { reading, read_ahead, writing };

  bool has_room(Use use, size_t size) const;
  Buffer take(std::unique_lock<std::mutex> lock, Use use, size_t size);
  size_t& bytes_for(Use use);
  void serve_readers();

  const size_t limit_bytes_;
  mutable std::mutex mutex_;
  std::condition_variable returned_;
  size_t reading_bytes_ = 0;
  size_t read_ahead_bytes_ = 0;
  size_t writing_bytes_ = 0;
  size_t filling_bytes_ = 0;
  // One for each caller that waits.
  std::deque<std::pair<size_t, Taker>> readers_;
};

}  // namespace spate::client
