#include "fuse/mount.h"

#include <fmt/format.h>

#include "base/log.h"
#include "cli/child.h"
#include "cli/cluster_flags.h"
#include "cli/commands.h"
#include "cli/daemon.h"
#include "cli/mount_point.h"
#include "wire/lease.h"

namespace spate::cli {
namespace {

struct MountFlags {
  std::string mount_point;
  ClusterFlags cluster;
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
  const auto client = SPATE_TRY(client::Client::connect(std::move(options)));
  SPATE_TRY(client->open_transport());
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
