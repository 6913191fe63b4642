#include "cli/cluster_flags.h"

#include <fmt/format.h>

#include "client/client.h"
#include "io/address.h"

namespace spate::cli {

void declare_transport_mode(Command& command, std::string& mode) {
  command.option("--transport", as_choice(mode, {"auto", "tcp", "tls", "rdma"}),
                 "How data moves; tls encrypts it all (default: $SPATE_TRANSPORT, else auto)");
}

void declare_transport(Command& command, std::string& mode, std::string& devices,
                       std::string& provider) {
  declare_transport_mode(command, mode);
  const auto add_devices = [&devices](std::string_view text) -> Result<> {
    const std::string all =
        devices.empty() ? std::string(text) : fmt::format("{},{}", devices, text);
    SPATE_TRY(io::parse_device_list(text));
    devices = fmt::to_string(fmt::join(SPATE_TRY(io::parse_device_list(all)), ","));
    return {};
  };
  command.option(
      "--rdma-devices",
      {.placeholder = "NAME,...", .store = add_devices, .repeats = true, .takes_one_word = true},
      "Devices, interfaces or addresses (default: $SPATE_RDMA_DEVICES, else all)");
  command.option("--rdma-provider", as_choice(provider, {"verbs", "tcp"}),
                 "libfabric's; tcp is for trials (default: $SPATE_RDMA_PROVIDER, else verbs)");
}

std::vector<std::string> transport_flags(const io::TransportWords& words) {
  std::vector<std::string> flags;
  if (!words.mode.empty()) flags.push_back("--transport=" + words.mode);
  if (!words.devices.empty()) flags.push_back("--rdma-devices=" + words.devices);
  if (!words.provider.empty()) flags.push_back("--rdma-provider=" + words.provider);
  return flags;
}

void ClusterFlags::declare_location(Command& command) {
  const auto store_cluster = [this](std::string_view text) -> Result<> {
    SPATE_TRY(io::parse_address_list(text));
    cluster = text;
    return {};
  };
  command.option("--cluster", {"HOST:PORT,...", store_cluster},
                 "The meta servers (default: $SPATE_CLUSTER, else the local cluster)");
  command.option("--key-file", as_text(key_file, "FILE"),
                 "The cluster's key or a token (default: $SPATE_KEY_FILE, else the local key)");
  declare_transport(command, transport.mode, transport.devices, transport.provider);
}

void ClusterFlags::declare(Command& command) {
  declare_location(command);
  command.option(
      "--deadline", as_duration(deadline),
      fmt::format("How long a call waits out an outage (default: {}s)", to_seconds(deadline)));
}

void ClusterFlags::declare_cache(Command& command) {
  client::CacheOptions& chosen = cache.emplace();
  command.option("--cache-dir", as_text(chosen.folder, "DIR"),
                 "Keep sealed and linked data in this local folder (default: $SPATE_CACHE_DIR)");
  command.option("--cache-size", as_size(chosen.size_bytes, client::CacheOptions::min_size_bytes),
                 "How much of it (default: $SPATE_CACHE_SIZE, else as last time, or 10G)");
  command.option("--cache-group", as_text(chosen.group, "NAME"),
                 "Pool that with the other clients of this group (default: $SPATE_CACHE_GROUP)");
}

Result<client::Options> ClusterFlags::options() const {
  client::Options options = SPATE_TRY(client::find_cluster(cluster, key_file, transport));
  options.deadline = deadline;
  if (!cache) return options;
  const Result<client::CacheOptions> resolved = cache->resolve();
  if (!resolved) return fail(misuse, "{}", resolved.error().message);
  options.cache = *resolved;
  return options;
}

Result<std::unique_ptr<client::Client>> ClusterFlags::connect() const {
  return client::Client::connect(SPATE_TRY(options()));
}

}  // namespace spate::cli
