// Drives reads or writes of one file through the C API's queues, and measures them.
#pragma once

#include <functional>
#include <optional>
#include <string_view>

#include "base/buffer.h"
#include "base/result.h"
#include "cli/latency_histogram.h"
#include "spate/spate.h"

namespace spate::cli {

// Every block written starts with this, and so does every file that a benchmark has made.
inline constexpr std::string_view bench_mark = "Scratch data of `spate bench`.\n";

struct Load {
  bool writes = false;
  bool random = false;
  uint64_t size_bytes = 0;
  uint64_t block_bytes = 0;  // From the size of the mark up to `size_bytes`.
  unsigned depth = 0;        // Of each job.
  unsigned jobs = 0;
  // Without one, as many operations as there are blocks.
  std::optional<Duration> duration;
};

struct Measurement {
  uint64_t bytes = 0;
  Duration elapsed{};
  LatencyHistogram latencies;  // From submitting to reaping.
  double process_cpu_s = 0;
  double machine_cpu_s = 0;
};

// Turns the result of a call of the C API into ours.
Result<uint64_t> from_api(int64_t result);

// Random blocks that begin with the mark, each on a page of its own.
Buffer make_bench_blocks(size_t count, size_t block_bytes);

// An error ends the load.
struct LoadWatch {
  // The clock starts when this returns.
  std::function<Result<>()> on_ready = [] { return Result<>(); };
  // A few times a second.
  std::function<Result<>()> check = [] { return Result<>(); };
  // At the end of each interval, with the bytes moved so far. On a thread of its own.
  Duration interval = 1s;
  std::function<void(uint64_t)> on_interval = [](auto) {};
};

Result<Measurement> run_load(spate_client* client, spate_file* file, const Load& load,
                             const std::string& verb, const LoadWatch& watch);

}  // namespace spate::cli
