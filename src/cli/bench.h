// The workloads of `spate bench`, and what they share.
#pragma once

#include <string>

#include "cli/cluster_flags.h"
#include "cli/json.h"
#include "cli/latency_histogram.h"
#include "cli/launcher.h"
#include "cli/places.h"

namespace spate::cli {

// Zero stands for the workload's own default.
struct BenchFlags {
  ClusterFlags cluster;
  std::string workload;
  std::string path = "spate:///";
  uint64_t size_bytes = gib;
  uint64_t block_bytes = 0;
  unsigned depth = 0;
  unsigned jobs = 0;
  Duration duration{};
  RankFlags ranks;
  uint64_t background_bytes_per_s = 0;
  Duration interval{};
  unsigned clients = 0;
  uint64_t files = 0;
  uint64_t file_bytes = 16 * kib;
  unsigned reads = 100;
  Duration hold{};
  std::string cache;
  uint64_t capacity_bytes = 0;
  uint64_t put_bytes_per_s = 0;
  bool json = false;
};

// write, read, randread and randwrite.
Result<> run_file_bench(const BenchFlags& flags);
Result<> run_herd_bench(const BenchFlags& flags);
Result<> run_metadata_bench(const BenchFlags& flags);
Result<> run_kvcache_bench(const BenchFlags& flags);

Result<DirectPlace> find_bench_place(const BenchFlags& flags);

// The usual percentiles: in microseconds, and for people in milliseconds.
JsonObject latency_json(const LatencyHistogram& latencies);
std::string latency_text(const LatencyHistogram& latencies);

}  // namespace spate::cli
