#include <cstdlib>

#include "base/log.h"
#include "cli/cluster_flags.h"
#include "cli/commands.h"
#include "cli/daemon.h"
#include "cli/dashboard.h"
#include "cli/metrics_flag.h"
#include "cli/stores.h"
#include "client/options.h"
#include "cluster/membership.h"
#include "server/meta_server.h"

namespace spate::cli {
namespace {

constexpr uint16_t default_dashboard_port = 7400;

struct MetaFlags {
  server::MetaOptions options;
  io::TransportWords transport;
  MetricsFlag metrics;
  std::optional<io::Address> dashboard = io::Address{"127.0.0.1", default_dashboard_port};
  const Flag* dashboard_flag = nullptr;
};

// Where clients look for the key when they are not told.
Result<std::string> default_key_file() {
  const char* named = std::getenv("SPATE_KEY_FILE");
  if (named != nullptr && *named != '\0') return named;
  const std::string folder = SPATE_TRY(client::default_data_folder());
  return client::key_file(folder);
}

// A dashboard that nobody asked for must not keep the server from starting.
Result<std::optional<io::ListeningSocket>> listen_for_browsers(const MetaFlags& flags) {
  if (!flags.dashboard) return std::nullopt;
  const bool is_asked_for = flags.dashboard_flag->given;
  // Nor may it take the port that the server is about to.
  const bool is_wanted_elsewhere =
      !is_asked_for && flags.options.listen.port == default_dashboard_port;
  auto listener = io::tcp_listen(
      {flags.dashboard->host, is_wanted_elsewhere ? uint16_t{0} : flags.dashboard->port});
  if (!listener && !is_asked_for) listener = io::tcp_listen({flags.dashboard->host, 0});
  if (listener) return *std::move(listener);
  if (is_asked_for) return fail_about("--dashboard", listener.error());
  log::warning("going on without a dashboard: {}", listener.error().message);
  return std::nullopt;
}

monitor::Role meta_role(const server::MetaServer& server, const Dashboard& dashboard) {
  return {.name = "meta",
          .check_ready = [&] { return dashboard.check_in_touch(); },
          .add_metrics =
              [&](monitor::Metrics& metrics) {
                dashboard.add_metrics(metrics);
                monitor::add_meters(metrics, server.meters());
                for (const auto& counter : server.counters())
                  monitor::add_counter(metrics, counter);
              }};
}

Result<> run_meta(const MetaFlags& flags, const AnnounceReady& announce_ready) {
  server::MetaOptions options = flags.options;
  if (options.key_file.empty()) options.key_file = SPATE_TRY(default_key_file());
  options.store_url = SPATE_TRY(store_or_default(options.store_url));
  options.requires_tls = SPATE_TRY(flags.transport.resolve()).requires_tls;
  const StopSignals signals;
  std::optional<io::ListeningSocket> scrapers = SPATE_TRY(flags.metrics.listen());
  std::optional<io::ListeningSocket> browsers = SPATE_TRY(listen_for_browsers(flags));
  if (browsers) options.dashboard_url = monitor::url_of(browsers->address);
  const auto server = SPATE_TRY(server::MetaServer::start(options));

  std::unique_ptr<Dashboard> dashboard;
  std::unique_ptr<monitor::HttpServer> metrics;
  std::unique_ptr<monitor::HttpServer> pages;
  if (scrapers || browsers) {
    dashboard = std::make_unique<Dashboard>(server->own_address().text(), server->key());
    const monitor::Role role = meta_role(*server, *dashboard);
    metrics = SPATE_TRY(serve_metrics(std::move(scrapers), role));
    if (browsers) {
      monitor::Routes routes = dashboard->routes();
      routes.merge(monitor::routes_of(role));
      pages = SPATE_TRY(monitor::HttpServer::start(*std::move(browsers), std::move(routes)));
      log::info("the dashboard is at {}", options.dashboard_url);
    }
  }
  log::info("serving metadata on {}, with the key in {}", server->address().text(),
            options.key_file);
  announce_ready(server->address().text());
  signals.wait();
  log::info("stopping");
  return {};
}

}  // namespace

void add_meta(Program& program) {
  Command& command = program.add("meta", "Run a meta server; one of them is the cluster's manager");
  auto& flags = command.make<MetaFlags>();
  server::MetaOptions& options = flags.options;
  command.option("--store", as_text(options.store_url, "URL"),
                 "DIR, postgresql://... or fdb:CLUSTER_FILE (default: $SPATE_STORE)");
  command.option("--listen", as_address(options.listen), "The address to serve on").require();
  command.option("--key-file", as_text(options.key_file, "FILE"),
                 "The cluster's key, made with a new store (default: $SPATE_KEY_FILE)");
  command.option("--replicas", as_number(options.replicas, 1, wire::max_replicas),
                 "Copies of each chunk, fixed when the store is made (default: 3)");
  command.option("--min-replicas", as_number(options.min_replicas, 1, wire::max_replicas),
                 "Copies in sync that a write needs (default: as last given, or 2)");
  command.option("--replace-after", as_duration(options.replace_after),
                 "How long to wait for a failed disk before copying elsewhere (default: 5m)");
  command.option("--expect-nodes", as_number(options.expected_nodes, 1, cluster::max_nodes - 1),
                 "Form the first chains when this many storage nodes have joined");
  command.option("--advertise", as_host(options.advertise_host),
                 "The host that others reach it by (default: that of --listen)");
  declare_transport_mode(command, flags.transport.mode);
  flags.metrics.declare(command);
  flags.dashboard_flag =
      &command.option("--dashboard", as_optional_address(flags.dashboard),
                      "Where to serve that (default: 127.0.0.1:7400, or else a free port)");
  command.on_run([&flags] { return run_daemon(std::bind_front(run_meta, std::cref(flags))); });
}

}  // namespace spate::cli
