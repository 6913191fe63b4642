// spate top: a cluster's throughput and latency, and its busiest nodes and clients, as they change.
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <ranges>

#include "base/text.h"
#include "cli/cluster_flags.h"
#include "cli/columns.h"
#include "cli/commands.h"
#include "cli/daemon.h"
#include "cli/output.h"
#include "cli/status.h"
#include "cli/watcher.h"

namespace spate::cli {
namespace {

using wire::Work;

struct TopFlags {
  ClusterFlags cluster{.deadline = status_deadline};
  Duration interval = 2s;
  uint64_t count = 0;
  size_t rows = 0;
  bool json = false;
};

std::string rate_text(double bytes_per_s) {
  return format_size(static_cast<uint64_t>(bytes_per_s)) + "/s";
}

std::string count_text(double per_s) { return fmt::format("{:.0f}", per_s); }

std::string latency_at_text(const monitor::Load& load, double fraction) {
  const std::optional<double> seconds = load.latency_at(fraction);
  if (!seconds) return "-";
  if (*seconds < 1e-3) return fmt::format("{:.0f} us", *seconds * 1e6);
  return *seconds < 1 ? fmt::format("{:.1f} ms", *seconds * 1e3)
                      : fmt::format("{:.1f} s", *seconds);
}

std::string totals_table(const monitor::Loads& loads) {
  std::vector<std::array<std::string, 5>> rows{{"WORK", "THROUGHPUT", "REQUESTS/S", "P50", "P99"}};
  for (const Work work : monitor::shown_work) {
    const monitor::Load& load = loads[work];
    rows.push_back(
        {wire::EnumNameWork(work), work == Work::metadata ? "-" : rate_text(load.bytes_per_s),
         count_text(load.requests_per_s), latency_at_text(load, 0.5), latency_at_text(load, 0.99)});
  }
  return align_columns(rows);
}

// Those that are down or silent come first, and then the busiest.
std::string busiest_nodes_table(const Observation& seen, size_t max_rows) {
  using Row = std::array<std::string, 8>;
  std::multimap<double, Row, std::greater<>> ranked;
  for (const auto& node : seen.status.nodes) {
    Row row{std::to_string(raw(node->id)), wire::EnumNameRole(node->role),
            printable(node->address)};
    const auto found = seen.activity.servers.find(node->address);
    if (node->state != wire::NodeState::up || found == seen.activity.servers.end()) {
      row[3] = node->state == wire::NodeState::up ? "no answer" : "down";
      ranked.emplace(INFINITY, std::move(row));
      continue;
    }
    const monitor::Loads& loads = found->second;
    const bool is_meta = node->role == wire::Role::meta;
    double requests_per_s = 0;
    for (const monitor::Load& load : loads.by_work) requests_per_s += load.requests_per_s;
    row[3] = count_text(requests_per_s);
    row[4] = is_meta ? "-" : rate_text(loads[Work::read].bytes_per_s);
    row[5] = is_meta ? "-" : rate_text(loads[Work::write].bytes_per_s);
    row[6] = latency_at_text(loads[is_meta ? Work::metadata : Work::read], 0.99);
    row[7] = latency_at_text(loads[Work::write], 0.99);
    ranked.emplace(requests_per_s, std::move(row));
  }
  std::vector<Row> rows{
      {"NODE", "ROLE", "ADDRESS", "REQUESTS/S", "READ", "WRITE", "P99", "WRITE P99"}};
  std::ranges::copy(ranked | std::views::values | std::views::take(max_rows),
                    std::back_inserter(rows));
  return align_columns(rows);
}

std::string clients_table(const std::vector<monitor::ClientLoad>& clients, size_t max_rows) {
  std::vector<std::array<std::string, 7>> rows{
      {"CLIENT", "PID", "PROGRAM", "TOKEN", "REQUESTS/S", "READ", "WRITE"}};
  for (const monitor::ClientLoad& client : clients | std::views::take(max_rows)) {
    rows.push_back({client.host, std::to_string(client.pid), printable(client.program),
                    client.token.empty() ? "-" : printable(client.token),
                    count_text(client.requests_per_s), rate_text(client.read_bytes_per_s),
                    rate_text(client.written_bytes_per_s)});
  }
  return align_columns(rows);
}

std::string screen_of(const Observation& seen, size_t max_rows) {
  const wire::StatusReplyT& status = seen.status;
  std::string text =
      fmt::format("The cluster is {}; files use {} of {}; active clients: {}",
                  status.healthy ? "healthy" : "NOT healthy", format_size(status.used_bytes),
                  format_size(status.capacity_bytes), seen.activity.clients.size());
  if (const uint64_t gets = seen.cache_hits + seen.cache_misses; gets > 0) {
    text += fmt::format("; KV cache hits: {}%", 100 * seen.cache_hits / gets);
  }
  return fmt::format("{}\n\n{}\n{}\n{}", text, totals_table(seen.activity.total),
                     busiest_nodes_table(seen, max_rows),
                     clients_table(seen.activity.clients, max_rows));
}

size_t rows_that_fit() {
  constexpr size_t other_lines = 11;
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0) return 20;
  return (std::max<size_t>(size.ws_row, other_lines + 2) - other_lines) / 2;
}

Result<> run_top(const TopFlags& flags) {
  const client::Options options = SPATE_TRY(flags.cluster.options());
  const io::ClusterKey key = SPATE_TRY(client::load_key(options));
  SPATE_TRY(key.check_is_own("spate top"));
  raise_descriptor_limit();
  const StopSignals signals;
  Watcher watcher(options, key, /*with_clients=*/true);
  SPATE_TRY(watcher.observe());
  const std::string_view between = isatty(STDOUT_FILENO) == 1 ? "\x1b[H\x1b[J" : "\n";
  for (uint64_t shown = 0; flags.count == 0 || shown < flags.count; ++shown) {
    if (signals.wait_for(flags.interval)) break;
    const Result<Observation> seen = watcher.observe();
    if (!seen) {
      if (flags.count != 0 || !io::is_transient(seen.error())) return fail(seen.error());
      report(seen.error().message);
      continue;
    }
    const size_t rows = flags.rows != 0 ? flags.rows : rows_that_fit();
    SPATE_TRY(flags.json ? print_json(activity_json(*seen, rows))
                         : print(fmt::format("{}{}", flags.count == 1 ? "" : between,
                                             screen_of(*seen, rows))));
  }
  return {};
}

}  // namespace

void add_top(Program& program) {
  Command& command = program.add("top", "Watch throughput, latency and the busiest clients");
  auto& flags = command.make<TopFlags>();
  command.option("--interval", as_duration(flags.interval, 100ms, 60s),
                 "The time between reports (default: 2s)");
  command.option("--count", as_number(flags.count, 1), "Stop after so many (default: at Ctrl-C)");
  command.option("--rows", as_number(flags.rows, 1),
                 "The most nodes and clients to list (default: what fits, or 20)");
  command.toggle("--json", flags.json, "Print one JSON object for each report");
  flags.cluster.declare(command);
  command.on_run([&flags] { return run_top(flags); });
}

}  // namespace spate::cli
