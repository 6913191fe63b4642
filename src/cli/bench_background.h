// Writes to a file at a steady rate, round and round, while something else is measured.
#pragma once

#include <atomic>
#include <future>
#include <thread>

#include "base/buffer.h"
#include "base/result.h"
#include "spate/spate.h"

namespace spate::cli {

class BackgroundWriter {
 public:
  BackgroundWriter(spate_file* file, uint64_t size_bytes, uint64_t bytes_per_s);
  ~BackgroundWriter() { std::ignore = stop(); }

  void start();
  // Gives the error that ended it early, if one did.
  Result<> stop();
  uint64_t bytes() const { return bytes_; }

 private:
  Result<> write_until(const std::future<void>& stopped);

  spate_file* const file_;
  const uint64_t size_bytes_;
  const uint64_t bytes_per_s_;
  const Buffer block_;
  std::atomic<uint64_t> bytes_ = 0;
  std::promise<void> stopping_;
  Result<> outcome_;
  std::thread thread_;
};

}  // namespace spate::cli
