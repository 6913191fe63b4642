#include "cli/bench_report.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace spate::cli {
namespace {

constexpr size_t max_node_columns = 12;

void add_at(std::vector<uint64_t>& series, size_t interval, uint64_t bytes) {
  series.resize(std::max(series.size(), interval + 1));
  series[interval] += bytes;
}

std::vector<double> least_median_most(std::vector<double> values) {
  std::ranges::sort(values);
  return {values.front(), values[values.size() / 2], values.back()};
}

}  // namespace

void BenchTotals::add(const wire::BenchReportT& report) {
  Client& client = clients_.emplace_back(report.host, report.bytes, Duration(report.elapsed_ns));
  bytes_ += report.bytes;
  background_bytes_ += report.background_bytes;
  elapsed_ = std::max(elapsed_, client.elapsed);
  latencies_.merge(report.latency_buckets, Duration(report.max_latency_ns));
  process_cpu_s_ += report.process_cpu_s;
  machine_cpu_s_[report.host] = std::max(machine_cpu_s_[report.host], report.machine_cpu_s);
  for (size_t i = 0; i < report.intervals.size(); ++i) {
    const wire::BenchIntervalT& interval = *report.intervals[i];
    add_at(client.series, i, interval.bytes);
    add_at(series_, i, interval.bytes);
    add_at(background_series_, i, interval.background_bytes);
    for (const wire::NodeBytes& moved : interval.nodes) {
      add_at(nodes_[moved.node()].read, i, moved.read_bytes());
      add_at(nodes_[moved.node()].written, i, moved.written_bytes());
    }
  }
}

// The last lasts until the slowest rank has ended.
Duration BenchTotals::end_of(size_t interval) const {
  return interval + 1 == series_.size() ? elapsed_ : interval_ * static_cast<int64_t>(interval + 1);
}

std::vector<double> BenchTotals::rates(const Series& series) const {
  std::vector<double> rates(series_.size());
  for (size_t i = 0; i < series.size(); ++i) {
    const Duration length = end_of(i) - interval_ * static_cast<int64_t>(i);
    rates[i] = static_cast<double>(series[i]) / to_seconds(std::max<Duration>(length, 1us));
  }
  return rates;
}

double BenchTotals::machine_cpu_s() const {
  double sum = 0;
  for (const auto& [host, seconds] : machine_cpu_s_) sum += seconds;
  return sum;
}

JsonObject BenchTotals::json(const BenchFlags& flags, const std::string& path, const Load& load,
                             const cluster::Routing& routing) const {
  std::vector<double> ends(series_.size());
  for (size_t i = 0; i < ends.size(); ++i) ends[i] = to_seconds(end_of(i));
  std::vector<JsonObject> clients(clients_.size());
  for (size_t rank = 0; rank < clients.size(); ++rank) {
    const Client& client = clients_[rank];
    clients[rank].set("rank", rank).set("host", client.host).set("bytes", client.bytes);
    clients[rank]
        .set("seconds", to_seconds(client.elapsed))
        .set("bytes_per_s", rates(client.series));
  }
  std::vector<JsonObject> nodes;
  for (const auto& [id, node] : nodes_) {
    const wire::NodeRouteT* route = routing.node(id);
    JsonObject& shown = nodes.emplace_back();
    shown.set("id", raw(id)).set("address", route != nullptr ? route->address : "");
    shown.set("read_bytes_per_s", rates(node.read)).set("written_bytes_per_s", rates(node.written));
  }
  JsonObject timeline;
  timeline.set("seconds", ends).set("bytes_per_s", rates(series_));
  timeline.set("background_bytes_per_s", rates(background_series_));
  timeline.set("clients", clients).set("nodes", nodes);

  const double gibs = static_cast<double>(bytes_) / gib;
  JsonObject cpu;
  cpu.set("process", process_cpu_s_ / gibs).set("machine", machine_cpu_s() / gibs);
  JsonObject all;
  all.set("workload", flags.workload)
      .set("path", path)
      .set("size_bytes", load.size_bytes)
      .set("block_bytes", load.block_bytes)
      .set("depth", load.depth)
      .set("jobs", load.jobs)
      .set("ranks", clients_.size())
      .set("seconds", to_seconds(elapsed_))
      .set("bytes", bytes_)
      .set("operations", latencies_.count())
      .set("bytes_per_s", rate(bytes_))
      .set("operations_per_s", rate(latencies_.count()))
      .set("background_bytes", background_bytes_)
      .set("background_bytes_per_s", rate(background_bytes_))
      .set("latency_us", latency_json(latencies_))
      .set("cpu_s_per_gib", cpu)
      .set("timeline", timeline);
  return all;
}

std::string BenchTotals::timeline_text(bool has_background) const {
  std::vector<std::string> titles{"time, s", "clients"};
  if (has_background) titles.emplace_back("writers");
  std::vector<std::vector<double>> by_node;
  for (const auto& [id, node] : nodes_) {
    Series both = node.read;
    std::ranges::transform(both, node.written, both.begin(), std::plus());
    by_node.push_back(rates(both));
    if (nodes_.size() <= max_node_columns) titles.push_back(fmt::format("node {}", raw(id)));
  }
  if (nodes_.size() > max_node_columns) titles.insert(titles.end(), {"least", "median", "most"});

  std::string text =
      fmt::format("\nMiB/s, in all and for each storage node\n{:>9}\n", fmt::join(titles, ""));
  const std::vector<double> total = rates(series_);
  const std::vector<double> background = rates(background_series_);
  for (size_t i = 0; i < total.size(); ++i) {
    std::vector<double> row(by_node.size());
    std::ranges::transform(by_node, row.begin(), [i](const auto& node) { return node[i]; });
    if (row.size() > max_node_columns) row = least_median_most(std::move(row));
    if (has_background) row.insert(row.begin(), background[i]);
    row.insert(row.begin(), total[i]);
    for (double& cell : row) cell /= mib;
    text += fmt::format("{:>9.2f}{:>9.1f}\n", to_seconds(end_of(i)), fmt::join(row, ""));
  }
  return text;
}

std::string BenchTotals::text(const BenchFlags& flags, const Load& load) const {
  const double gibs = static_cast<double>(bytes_) / gib;
  const bool is_team = clients_.size() > 1;
  std::string text = fmt::format(
      "{}: {} in {:.2f} s, blocks of {}, depth {}, jobs {}{}\n"
      "throughput    {:.1f} MiB/s\n"
      "operations    {:.0f} /s\n"
      "latency, ms {}\n"
      "CPU, s/GiB    {} {:.2f}  whole machine{} {:.2f}\n",
      flags.workload, format_size(bytes_), to_seconds(elapsed_), format_size(load.block_bytes),
      load.depth, load.jobs, is_team ? fmt::format(", ranks {}", clients_.size()) : "",
      rate(bytes_) / mib, rate(latencies_.count()), latency_text(latencies_),
      is_team ? "the ranks" : "this process", process_cpu_s_ / gibs,
      machine_cpu_s_.size() > 1 ? "s" : "", machine_cpu_s() / gibs);
  if (is_team) {
    std::vector<double> each(clients_.size());
    std::ranges::transform(clients_, each.begin(), [](const Client& client) {
      return static_cast<double>(client.bytes) / mib / to_seconds(client.elapsed);
    });
    each = least_median_most(std::move(each));
    text += fmt::format("a rank, MiB/s least {:.1f}  median {:.1f}  most {:.1f}\n", each[0],
                        each[1], each[2]);
  }
  const bool has_background = flags.background_bytes_per_s != 0;
  if (has_background)
    text += fmt::format("writes beside {:.1f} MiB/s\n", rate(background_bytes_) / mib);
  if (is_team || has_background || flags.interval > 0s) text += timeline_text(has_background);
  return text;
}

}  // namespace spate::cli
