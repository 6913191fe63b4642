#include "monitor/metrics.h"

#include <fmt/format.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <cmath>

#include "wire/meters.h"

namespace spate::monitor {
namespace {

using prometheus::MetricType;

// Prometheus rejects a whole scrape for one label that is not UTF-8, and a path may be any bytes.
std::string as_ascii(std::string_view text) {
  std::string ascii;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    ascii += byte >= ' ' && byte <= '~' ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return ascii;
}

}  // namespace

struct Metrics::Families {
  prometheus::ClientMetric& add(const std::string& name, std::string_view help, MetricType type,
                                const Labels& labels) {
    auto family = std::ranges::find(all, name, &prometheus::MetricFamily::name);
    if (family == all.end()) family = all.insert(family, {name, std::string(help), type});
    prometheus::ClientMetric& metric = family->metric.emplace_back();
    for (const auto& [key, value] : labels) metric.label.push_back({key, as_ascii(value)});
    return metric;
  }

  std::vector<prometheus::MetricFamily> all;
};

Metrics::Metrics() : families_(std::make_unique<Families>()) {}
Metrics::~Metrics() = default;

void Metrics::gauge(std::string_view name, std::string_view help, double value,
                    const Labels& labels) {
  families_->add(fmt::format("spate_{}", name), help, MetricType::Gauge, labels).gauge.value =
      value;
}

void Metrics::counter(std::string_view name, std::string_view help, uint64_t value,
                      const Labels& labels) {
  families_->add(fmt::format("spate_{}_total", name), help, MetricType::Counter, labels)
      .counter.value = static_cast<double>(value);
}

void Metrics::latencies(std::string_view name, std::string_view help,
                        std::span<const uint64_t> counts, Duration total, const Labels& labels) {
  auto& histogram =
      families_->add(fmt::format("spate_{}", name), help, MetricType::Histogram, labels).histogram;
  histogram.sample_sum = to_seconds(total);
  for (size_t i = 0; i < counts.size(); ++i) {
    histogram.sample_count += counts[i];
    histogram.bucket.push_back({histogram.sample_count, i < wire::latency_bounds.size()
                                                            ? to_seconds(wire::latency_bounds[i])
                                                            : INFINITY});
  }
}

std::string Metrics::text() const { return prometheus::TextSerializer().Serialize(families_->all); }

}  // namespace spate::monitor
