// Drives reads or writes of one file through the C API's queues, and measures them.
#pragma once

#include <optional>
#include <string_view>

#include "cli/latency_histogram.h"
#include "cli/progress.h"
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

Result<Measurement> run_load(spate_client* client, spate_file* file, const Load& load,
                             Progress& progress);

}  // namespace spate::cli
