// Adds up what the ranks of a benchmark on files have measured, and prints it.
#pragma once

#include <map>

#include "cli/bench.h"
#include "cli/bench_load.h"
#include "cluster/routing.h"
#include "wire/bench_generated.h"

namespace spate::cli {

class BenchTotals {
 public:
  explicit BenchTotals(Duration interval) : interval_(interval) {}

  // In the order of the ranks.
  void add(const wire::BenchReportT& report);

  JsonObject json(const BenchFlags& flags, const std::string& path, const Load& load,
                  const cluster::Routing& routing) const;
  std::string text(const BenchFlags& flags, const Load& load) const;

 private:
  // Bytes in each interval.
  using Series = std::vector<uint64_t>;

  struct Client {
    std::string host;
    uint64_t bytes = 0;
    Duration elapsed{};
    Series series;
  };
  struct Node {
    Series read;
    Series written;
  };

  double rate(uint64_t bytes) const { return static_cast<double>(bytes) / to_seconds(elapsed_); }
  Duration end_of(size_t interval) const;
  std::vector<double> rates(const Series& series) const;
  double machine_cpu_s() const;
  std::string timeline_text(bool has_background) const;

  const Duration interval_;
  uint64_t bytes_ = 0;
  uint64_t background_bytes_ = 0;
  Duration elapsed_{};
  LatencyHistogram latencies_;
  double process_cpu_s_ = 0;
  std::map<std::string, double> machine_cpu_s_;  // By host.
  Series series_;
  Series background_series_;
  std::vector<Client> clients_;
  std::map<NodeId, Node> nodes_;
};

}  // namespace spate::cli
