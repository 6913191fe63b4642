// The figures of one scrape, gathered and then put in Prometheus's text format.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/units.h"

namespace spate::monitor {

using Labels = std::vector<std::pair<std::string, std::string>>;

// Names get "spate_" before them, and those of counters "_total" after.
class Metrics {
 public:
  Metrics();
  ~Metrics();

  void gauge(std::string_view name, std::string_view help, double value, const Labels& labels = {});
  void counter(std::string_view name, std::string_view help, uint64_t value,
               const Labels& labels = {});
  // `counts` are by wire::latency_bounds.
  void latencies(std::string_view name, std::string_view help, std::span<const uint64_t> counts,
                 Duration total, const Labels& labels);

  std::string text() const;

 private:
  struct Families;
  const std::unique_ptr<Families> families_;
};

}  // namespace spate::monitor
