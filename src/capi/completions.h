// The bookkeeping of a queue: its room, and the completions that wait to be reaped. Thread-safe.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "capi/handles.h"

namespace spate::capi {

struct Completion {
  uint64_t tag = 0;
  int64_t result = 0;
  std::string message;
  Hold<spate_file> file;  // Let go when the completion is reaped.
};

class Completions {
 public:
  explicit Completions(size_t depth) : depth_(depth) {}

  size_t depth() const { return depth_; }

  // Takes room for up to `wanted` requests, and gives the count. Each must be followed by a post().
  size_t admit(size_t wanted);
  void post(Completion completion);

  // What it gives stays valid until the next call. EBUSY while another thread waits.
  Result<std::span<const Completion>> reap(size_t min, size_t max, std::optional<Duration> timeout);

  // Waits until everything admitted has been posted. EBUSY while another thread waits.
  Result<> drain();

 private:
  Result<> wait(std::unique_lock<std::mutex>& lock, size_t count, std::optional<Duration> timeout);

  const size_t depth_;
  std::mutex mutex_;
  std::condition_variable enough_;
  size_t admitted_ = 0;  // And not yet reaped.
  size_t awaited_ = 0;   // How many ready completions a thread waits for; zero if none waits.
  std::deque<Completion> ready_;
  std::vector<Completion> reaped_;
};

}  // namespace spate::capi
