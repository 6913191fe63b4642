#include "fuse/mount.h"

#include <fmt/format.h>

#include "base/log.h"
#include "cli/child.h"
#include "cli/cluster_flags.h"
#include "cli/commands.h"
#include "cli/daemon.h"
#include "cli/metrics_flag.h"
#include "cli/mount_point.h"
#include "client/context.h"
#include "wire/lease.h"

namespace spate::cli {
namespace {

struct MountFlags {
  std::string mount_point;
  ClusterFlags cluster;
  MetricsFlag metrics;
  uint64_t memory_bytes = client::Options().memory_bytes;
  unsigned io_threads = 0;
  Duration lease = client::Options().lease;
  bool read_only = false;
  std::vector<std::string> kernel_options;
  std::string log_file = "/dev/null";
  bool detach = false;
};

std::string cluster_text(const client::Options& options) {
  return fmt::format("{}", fmt::join(options.meta_addresses, ","));
}

void add_client_metrics(monitor::Metrics& metrics, client::Client& client) {
  for (const auto& [node, traffic] : client.traffic()) {
    const monitor::Labels labels{{"node", std::to_string(raw(node))}};
    metrics.counter("client_read_bytes", "Read from a storage node.", traffic.read_bytes, labels);
    metrics.counter("client_written_bytes", "Written, and counted for each replica's node.",
                    traffic.written_bytes, labels);
  }
  const client::Context& context = client.context();
  metrics.counter("client_meta_requests", "File requests sent to meta servers.",
                  context.session.requests());
  metrics.gauge("client_open_files", "Distinct files that are open.",
                static_cast<double>(context.files.inodes().size()));
  if (!context.cache) return;
  const wire::PeerCountersT cache = client.cache_counters();
  for (const auto& [source, bytes] : {std::pair{"local", cache.local_bytes},
                                      {"peer", cache.peer_bytes},
                                      {"origin", cache.origin_bytes}}) {
    metrics.counter("client_cache_bytes", "Read through the cache, by where they came from.", bytes,
                    {{"source", source}});
  }
  metrics.counter("client_cache_errors", "Damaged blocks, and failures of its folder or its peers.",
                  cache.damaged_blocks + cache.disk_errors + cache.peer_errors);
}

monitor::Role mount_role(client::Client& client) {
  return {.name = "mount",
          .check_ready = [&]() -> Result<> {
            if (client.context().session.is_in_touch()) return {};
            return fail(EAGAIN, "no meta server has renewed its lease");
          },
          .add_metrics = [&](monitor::Metrics& metrics) { add_client_metrics(metrics, client); }};
}

Result<> run_mount(const MountFlags& flags, const AnnounceReady& announce_ready) {
  SPATE_TRY(fuse::check_available());
  client::Options options = SPATE_TRY(flags.cluster.options());
  options.memory_bytes = flags.memory_bytes;
  options.io_threads = flags.io_threads;
  options.lease = flags.lease;
  const fuse::MountOptions mount{.mount_point = SPATE_TRY(real_path(flags.mount_point)),
                                 .source = cluster_text(options),
                                 .read_only = flags.read_only,
                                 .kernel_options = flags.kernel_options};
  std::optional<io::ListeningSocket> scrapers = SPATE_TRY(flags.metrics.listen());
  const auto client = SPATE_TRY(client::Client::connect(std::move(options)));
  SPATE_TRY(client->open_transport());
  const auto metrics = SPATE_TRY(serve_metrics(std::move(scrapers), mount_role(*client)));
  return fuse::serve_mount(*client, mount, [&] {
    log::info("mounted {} at {}", mount.source, mount.mount_point);
    announce_ready({});
  });
}

Result<> detach(const MountFlags& flags) {
  const client::Options options = SPATE_TRY(flags.cluster.options());
  const std::string mount_point = SPATE_TRY(real_path(flags.mount_point));
  const std::string key_file = SPATE_TRY(real_path(options.key_file));
  std::vector<std::string> words{"mount",
                                 mount_point,
                                 "--cluster=" + cluster_text(options),
                                 "--key-file=" + key_file,
                                 fmt::format("--deadline={:.9f}", to_seconds(options.deadline)),
                                 fmt::format("--memory={}", flags.memory_bytes),
                                 fmt::format("--io-threads={}", flags.io_threads),
                                 fmt::format("--lease={:.9f}", to_seconds(flags.lease))};
  std::ranges::move(transport_flags(flags.cluster.transport), std::back_inserter(words));
  if (const client::CacheOptions& cache = options.cache; !cache.folder.empty()) {
    words.insert(words.end(),
                 {"--cache-dir=" + cache.folder, fmt::format("--cache-size={}", cache.size_bytes)});
    if (!cache.group.empty()) words.push_back("--cache-group=" + cache.group);
  }
  if (flags.metrics.address) words.push_back("--metrics=" + flags.metrics.address->text());
  if (flags.read_only) words.emplace_back("--read-only");
  for (const std::string& option : flags.kernel_options)
    words.push_back("--kernel-option=" + option);
  Child child = SPATE_TRY(Child::start({.words = std::move(words), .log_file = flags.log_file}));
  while (!SPATE_TRY(child.await_ready(1h))) {
  }
  return {};
}

}  // namespace

void add_mount(Program& program) {
  Command& command = program.add("mount", "Mount a cluster");
  auto& flags = command.make<MountFlags>();
  command.argument("MOUNT", flags.mount_point, "The folder to mount it on").require();
  flags.cluster.declare(command);
  flags.cluster.declare_cache(command);
  command.option("--memory", as_size(flags.memory_bytes, client::min_memory_bytes),
                 fmt::format("What reads, read-ahead and write-behind may hold (default: {}M)",
                             flags.memory_bytes / mib));
  command.option("--io-threads", as_number(flags.io_threads, 0, client::max_io_threads),
                 "Threads that talk to storage nodes (default: 0, which goes by the cores)");
  command.option(
      "--lease", as_duration(flags.lease, wire::min_lease_lifetime, wire::max_lease_lifetime),
      fmt::format("How long its locks and open files outlast its silence (default: {:g}s)",
                  to_seconds(flags.lease)));
  flags.metrics.declare(command);
  command.toggle("--read-only", flags.read_only, "Refuse every change");
  command.option("--kernel-option", as_list(flags.kernel_options, "NAME"), "").hide();
  command.toggle("--detach", flags.detach, "Return once it is mounted, and leave it running");
  command.option("--log-file", as_text(flags.log_file, "FILE"),
                 "Where a detached mount logs (default: nowhere)");
  command.on_run([&flags] {
    return flags.detach ? detach(flags) : run_daemon(std::bind_front(run_mount, std::cref(flags)));
  });
}

}  // namespace spate::cli
