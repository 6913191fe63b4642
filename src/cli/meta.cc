#include <cstdlib>

#include "base/log.h"
#include "cli/commands.h"
#include "cli/daemon.h"
#include "cli/stores.h"
#include "client/options.h"
#include "cluster/membership.h"
#include "server/meta_server.h"

namespace spate::cli {
namespace {

// Where clients look for the key when they are not told.
Result<std::string> default_key_file() {
  const char* named = std::getenv("SPATE_KEY_FILE");
  if (named != nullptr && *named != '\0') return named;
  const std::string folder = SPATE_TRY(client::default_data_folder());
  return client::key_file(folder);
}

Result<> run_meta(server::MetaOptions options, const AnnounceReady& announce_ready) {
  if (options.key_file.empty()) options.key_file = SPATE_TRY(default_key_file());
  options.store_url = SPATE_TRY(store_or_default(options.store_url));
  const StopSignals signals;
  const auto server = SPATE_TRY(server::MetaServer::start(options));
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
  auto& options = command.make<server::MetaOptions>();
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
  command.on_run([&options] { return run_daemon(std::bind_front(run_meta, options)); });
}

}  // namespace spate::cli
