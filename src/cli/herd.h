// Many independent clients, released together on one dataset. Each has its own lease, connections
// and caches, as if it were on a machine of its own.
#pragma once

#include <string>

#include "cli/bench_dataset.h"
#include "cli/latency_histogram.h"

namespace spate::cli {

struct Herd {
  client::Options options;
  const BenchDataset& dataset;
  unsigned clients = 0;
  unsigned reads = 0;  // Files for each, drawn at random.
  Duration hold{};     // How long they then stay connected.
};

struct HerdOutcome {
  Duration connecting{};
  // These count from the release.
  Duration reading{};
  LatencyHistogram first_files;
  uint64_t files = 0;
  uint64_t most_requests = 0;  // That one client made of the meta servers while it read.
  uint64_t requests = 0;
  uint64_t failed_clients = 0;
  std::string first_failure;
};

// Forks, since one process has too few descriptors. So the caller must have no other thread.
Result<HerdOutcome> run_herd(const Herd& herd);

}  // namespace spate::cli
