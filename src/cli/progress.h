// Counts the work and the failures of a long command, and tells the user on standard error: one
// line that is kept current on a terminal, and a line every few seconds elsewhere. Work that is
// soon over says nothing. Thread-safe.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "base/result.h"
#include "base/units.h"

namespace spate::cli {

class Progress {
 public:
  // `verb` starts the line, as in "copied 12 files, 3.0 GiB at 1.1 GiB/s". Without one, only
  // failures are shown.
  explicit Progress(std::string verb);
  ~Progress();

  void add_file() { ++files_; }
  void add_bytes(uint64_t count) { bytes_ += count; }

  // Reports the error, if there is one, and lets the work go on. Says whether it was a success.
  bool check(const Result<>& result);

  // Fails, with nothing more to say, if anything did.
  Result<> outcome() const;

 private:
  void show();

  const std::string verb_;
  const bool on_terminal_;
  const TimePoint start_ = std::chrono::steady_clock::now();
  std::atomic<uint64_t> files_ = 0;
  std::atomic<uint64_t> bytes_ = 0;
  std::atomic<bool> failed_ = false;
  std::mutex mutex_;
  std::condition_variable ended_;
  bool ending_ = false;
  bool shown_ = false;
  std::thread ticker_;
};

}  // namespace spate::cli
