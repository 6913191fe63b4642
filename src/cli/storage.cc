#include <future>

#include "base/log.h"
#include "cli/cluster_flags.h"
#include "cli/commands.h"
#include "cli/daemon.h"
#include "cli/metrics_flag.h"
#include "server/storage_server.h"

namespace spate::cli {
namespace {

struct StorageFlags {
  ClusterFlags cluster;
  server::StorageOptions options;
  MetricsFlag metrics;
  bool no_io_uring = false;
};

// "off" gives zero.
Value as_interval(Duration& into) {
  return {"TIME|off", [&into](std::string_view text) -> Result<> {
            into = text == "off" ? 0s : SPATE_TRY(parse_duration(text));
            return {};
          }};
}

monitor::Role storage_role(const server::StorageServer& server) {
  return {.name = "storage",
          .check_ready = [&]() -> Result<> {
            if (!server.is_serving()) return fail(EAGAIN, "no disk has a lease from the manager");
            return {};
          },
          .add_metrics =
              [&](monitor::Metrics& metrics) {
                const wire::HeartbeatRequestT report = server.report();
                for (const auto& disk : report.disks) monitor::add_disk(metrics, *disk);
                for (const auto& counter : report.counters) monitor::add_counter(metrics, *counter);
                monitor::add_meters(metrics, server.meters());
              }};
}

Result<> run_storage(const StorageFlags& flags, const AnnounceReady& announce_ready) {
  const client::Options found = SPATE_TRY(flags.cluster.options());
  server::StorageOptions options = flags.options;
  options.meta_addresses = found.meta_addresses;
  options.key_file = found.key_file;
  options.transport = found.transport;
  options.use_io_uring = !flags.no_io_uring;

  const StopSignals signals;
  std::promise<Error> refusal;
  std::future<Error> refused = refusal.get_future();
  const auto on_refused = [&refusal](Error error) { refusal.set_value(std::move(error)); };
  std::optional<io::ListeningSocket> scrapers = SPATE_TRY(flags.metrics.listen());
  const auto server = SPATE_TRY(server::StorageServer::start(std::move(options), on_refused));
  const auto metrics = SPATE_TRY(serve_metrics(std::move(scrapers), storage_role(*server)));
  announce_ready({});
  while (!signals.wait_for(100ms)) {
    if (refused.wait_for(0s) == std::future_status::ready) return fail(refused.get());
  }
  log::info("stopping");
  return {};
}

}  // namespace

void add_storage(Program& program) {
  Command& command = program.add("storage", "Run a storage node");
  auto& flags = command.make<StorageFlags>();
  server::StorageOptions& options = flags.options;
  command.option("--disk", as_list(options.disks, "DIR"), "A folder on each of the node's disks")
      .require();
  command.option("--listen", as_address(options.listen), "The address to serve on").require();
  flags.cluster.declare_location(command);
  command.option("--capacity", as_size(options.capacity_bytes, 1),
                 "The most that each disk stores (default: what it has room for)");
  command.option("--advertise", as_host(options.advertise_host),
                 "The host that others reach it by (default: that of --listen)");
  command.option("--rack", as_text(options.rack, "NAME"),
                 "Replicas go to different racks where they can");
  chain::DiskOptions& background = options.background;
  command.option("--resync-rate", as_size(background.resync_bytes_per_s, 1),
                 "What each disk sends to syncing replicas in a second (default: 200M)");
  command.option("--scrub-rate", as_size(background.scrub_bytes_per_s, 1),
                 "What each disk's scrub reads in a second (default: 20M)");
  command.option("--scrub-interval", as_interval(background.scrub_interval),
                 "The pause between scrubs of a disk, or 'off' (default: 24h)");
  command.option("--cache-memory", as_size(options.cache_memory_bytes),
                 "Each disk's memory for the values of KV caches (default: 256M)");
  flags.metrics.declare(command);
  command.toggle("--no-io-uring", flags.no_io_uring, "Use threads for disk I/O");
  command.on_run([&flags] { return run_daemon(std::bind_front(run_storage, std::cref(flags))); });
}

}  // namespace spate::cli
