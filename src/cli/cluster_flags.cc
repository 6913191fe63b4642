#include "cli/cluster_flags.h"

#include "client/client.h"
#include "io/address.h"

namespace spate::cli {

void ClusterFlags::declare_location(Command& command) {
  const auto store_cluster = [this](std::string_view text) -> Result<> {
    SPATE_TRY(io::parse_address_list(text));
    cluster = text;
    return {};
  };
  command.option("--cluster", {"HOST:PORT,...", store_cluster},
                 "The meta servers (default: $SPATE_CLUSTER, else the local cluster)");
  command.option("--key-file", as_text(key_file, "FILE"),
                 "The cluster's key (default: $SPATE_KEY_FILE, else the local cluster's)");
}

void ClusterFlags::declare(Command& command) {
  declare_location(command);
  command.option(
      "--deadline", as_duration(deadline),
      fmt::format("How long a call waits out an outage (default: {}s)", to_seconds(deadline)));
}

Result<client::Options> ClusterFlags::options() const {
  client::Options options = SPATE_TRY(client::find_cluster(cluster, key_file));
  options.deadline = deadline;
  return options;
}

Result<std::unique_ptr<client::Client>> ClusterFlags::connect() const {
  return client::Client::connect(SPATE_TRY(options()));
}

}  // namespace spate::cli
