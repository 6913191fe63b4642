#include "cli/progress.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "base/text.h"
#include "base/thread_pool.h"
#include "cli/output.h"

namespace spate::cli {
namespace {

constexpr const char* erase_line = "\r\x1b[K";

}  // namespace

Progress::Progress(std::string verb)
    : verb_(std::move(verb)), on_terminal_(isatty(STDERR_FILENO) != 0) {
  if (verb_.empty()) return;
  ticker_ = start_thread("progress", [this] {
    std::unique_lock lock(mutex_);
    while (!ended_.wait_for(lock, on_terminal_ ? 1s : 3s, [this] { return ending_; })) show();
  });
}

Progress::~Progress() {
  {
    const std::lock_guard lock(mutex_);
    ending_ = true;
  }
  ended_.notify_one();
  if (ticker_.joinable()) ticker_.join();
  if (shown_) show();
}

bool Progress::check(const Result<>& result) {
  if (result) return true;
  failed_ = true;
  const std::lock_guard lock(mutex_);
  if (shown_ && on_terminal_) std::fputs(erase_line, stderr);
  report(result.error().message);
  return false;
}

Result<> Progress::outcome() const { return failed_ ? fail(Error{EIO, ""}) : Result<>{}; }

void Progress::show() {
  const double seconds = to_seconds(std::chrono::steady_clock::now() - start_);
  const uint64_t files = files_;
  const uint64_t bytes = bytes_;
  std::string line = fmt::format("{}{} ", on_terminal_ ? erase_line : "", verb_);
  if (files > 0) line += fmt::format("{} file{}, ", files, files == 1 ? "" : "s");
  if (bytes > 0 || files == 0) {
    const auto rate = static_cast<uint64_t>(static_cast<double>(bytes) / seconds);
    line += fmt::format("{} at {}/s, ", format_size(bytes), format_size(rate));
  }
  line += fmt::format("in {:.0f} s{}", seconds, on_terminal_ && !ending_ ? "" : "\n");
  std::fputs(line.c_str(), stderr);
  shown_ = true;
}

}  // namespace spate::cli
