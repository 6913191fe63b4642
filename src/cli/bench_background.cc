#include "cli/bench_background.h"

#include <algorithm>
#include <bit>

#include "base/thread_pool.h"
#include "cli/bench_load.h"

namespace spate::cli {
namespace {

// About ten writes a second. The chunks of one go side by side.
uint64_t background_block_bytes(uint64_t size_bytes, uint64_t bytes_per_s) {
  return std::min(std::clamp(std::bit_floor(bytes_per_s / 10), 4 * kib, 256 * mib), size_bytes);
}

}  // namespace

BackgroundWriter::BackgroundWriter(spate_file* file, uint64_t size_bytes, uint64_t bytes_per_s)
    : file_(file),
      size_bytes_(size_bytes),
      bytes_per_s_(bytes_per_s),
      block_(make_bench_blocks(1, background_block_bytes(size_bytes, bytes_per_s))
                 .slice(0, background_block_bytes(size_bytes, bytes_per_s))) {}

void BackgroundWriter::start() {
  thread_ = start_thread("bench-writer", [this, stopped = stopping_.get_future()] {
    outcome_ = write_until(stopped);
  });
}

Result<> BackgroundWriter::stop() {
  if (thread_.joinable()) {
    stopping_.set_value();
    thread_.join();
  }
  return outcome_;
}

Result<> BackgroundWriter::write_until(const std::future<void>& stopped) {
  const TimePoint start = std::chrono::steady_clock::now();
  const uint64_t span_bytes = round_down(size_bytes_, block_.size());
  while (true) {
    bytes_ +=
        SPATE_TRY(from_api(spate_pwrite(file_, block_.data(), block_.size(), bytes_ % span_bytes)));
    const std::chrono::duration<double> due(static_cast<double>(bytes_) /
                                            static_cast<double>(bytes_per_s_));
    if (stopped.wait_until(start + due) == std::future_status::ready) return {};
  }
}

}  // namespace spate::cli
