#include <sys/wait.h>

#include <tuple>

#include "base/text.h"
#include "cli/cluster_flags.h"
#include "cli/commands.h"
#include "cli/local_settings.h"
#include "cli/local_start.h"
#include "cli/local_stop.h"
#include "cli/mount_point.h"
#include "cli/output.h"
#include "cli/stores.h"
#include "cluster/records.h"
#include "fuse/mount.h"
#include "io/rdma/fabric.h"
#include "server/disk_label.h"
#include "wire/cluster.h"

namespace spate::cli {
namespace {

constexpr uint32_t max_local_nodes = 64;
constexpr uint32_t max_local_metas = 16;

struct UpFlags {
  std::string mount_point;
  std::string data;
  wire::LocalSettingsT settings;
  const Flag* port = nullptr;
  bool detach = false;
};

Value as_milliseconds(uint64_t& into) {
  return {"TIME", [&into](std::string_view text) -> Result<> {
            Duration duration{};
            SPATE_TRY(as_duration(duration).store(text));
            into = static_cast<uint64_t>(
                std::chrono::ceil<std::chrono::milliseconds>(duration).count());
            return {};
          }};
}

bool is_within(const std::string& path, const std::string& folder) {
  return folder == "/" || (path + "/").starts_with(folder + "/");
}

// The flags' settings, with the store named as a later `up` from any folder would name it.
Result<wire::LocalSettingsT> asked_settings(const UpFlags& flags) {
  wire::LocalSettingsT asked = flags.settings;
  if (asked.store.empty()) return asked;
  kv::StoreUrl url = SPATE_TRY(kv::StoreUrl::parse(asked.store));
  if (url.scheme != kv::StoreUrl::Scheme::postgresql) {
    url.location = SPATE_TRY(real_path(url.location));
  }
  asked.store = url.text();
  return asked;
}

// None if no node has joined one.
ClusterId cluster_of_disks(const DataFolder& folder, uint32_t nodes) {
  for (uint32_t number = 1; number <= nodes; ++number) {
    const auto stored = read_small_file(folder.home(node_name(number)) + "/label", 64 * kib);
    const auto label = stored ? server::decode_label(*stored, "") : fail(stored.error());
    if (label && label->fields.cluster != ClusterId::none) return label->fields.cluster;
  }
  return ClusterId::none;
}

// The store must be this cluster's. It may be one that the cluster has left behind, so the manager
// is to check it as it would a restored one.
Result<> adopt_store(const kv::StoreUrl& url, ClusterId cluster) {
  auto store = open_existing_store(url);
  if (!store && store.error().code == ENOENT) {
    store.error().message += "; to change --store, first 'spate restore' a backup into the new one";
  }
  if (!store) return fail(store.error());
  return kv::run_transaction(**store, [&](kv::Transaction& transaction) -> Result<> {
    const auto stored = SPATE_TRY(cluster::read_cluster(transaction));
    if (cluster != ClusterId::none && (!stored || stored->id != cluster)) {
      return fail(EXDEV, "{} is the store of another cluster", (*store)->name());
    }
    return cluster::mark_restored(transaction);
  });
}

Result<wire::LocalSettingsT> choose_settings(const DataFolder& folder,
                                             const wire::LocalSettingsT& asked,
                                             std::optional<wire::LocalSettingsT> saved,
                                             bool is_running) {
  // That store goes unnamed in the saved settings, so that the folder can be moved.
  const std::string own_store = "rocksdb:" + folder.home(meta_name());
  if (saved && saved->store.empty()) saved->store = own_store;
  wire::LocalSettingsT settings = SPATE_TRY(settle(asked, saved, is_running));
  const kv::StoreUrl url =
      SPATE_TRY(kv::StoreUrl::parse(settings.store.empty() ? own_store : settings.store));
  if (url.is_embedded() && asked.metas > 1) {
    return fail(misuse, "--metas {} needs a shared store; the embedded one serves one meta server",
                asked.metas);
  }
  if (saved && saved->port != 0 && settings.store != saved->store) {
    SPATE_TRY(adopt_store(url, cluster_of_disks(folder, saved->nodes)));
  }
  if (url.is_embedded()) settings.metas = 0;
  if (settings.store == own_store) settings.store.clear();
  return settings;
}

// Before the settings are saved, or they would keep the next `up` from starting too.
Result<> check_transport(const wire::LocalSettingsT& settings) {
  io::rdma::Fabric fabric(SPATE_TRY(transport_of(settings).resolve()));
  const auto devices = fabric.is_required() ? fabric.devices() : nullptr;
  if (!devices) return fail_about("the transport is set to rdma", devices.error());
  return {};
}

// Saves the settings that this run will use. The caller holds the folder's lock.
Result<wire::LocalSettingsT> prepare(const DataFolder& folder, const wire::LocalSettingsT& asked) {
  const std::optional<wire::LocalSettingsT> saved = SPATE_TRY(folder.load_settings());
  const std::vector<std::string> running = SPATE_TRY(folder.running());
  wire::LocalSettingsT settings =
      SPATE_TRY(choose_settings(folder, asked, saved, !running.empty()));
  SPATE_TRY(check_transport(settings));
  // A port is saved only once the meta server has bound it.
  wire::LocalSettingsT saving = settings;
  saving.port = saved ? saved->port : 0;
  // So a process beside no port is of an `up` that was killed in between, and cannot be found.
  if (saving.port == 0) SPATE_TRY(stop_processes(folder, running));
  SPATE_TRY(folder.save_settings(saving));
  return settings;
}

// Until a stop signal comes, or `down` has done the work.
Result<> stay_in_foreground(const DataFolder& folder, const StopSignals& signals) {
  while (!signals.wait_for(200ms)) {
    while (waitpid(-1, nullptr, WNOHANG) > 0) {
    }
    if (SPATE_TRY(folder.running()).empty()) return {};
  }
  const FileDescriptor lock = SPATE_TRY(folder.lock());
  return stop_cluster(folder, IfBusy::detach);
}

Result<> run_up(const UpFlags& flags) {
  const DataFolder folder = SPATE_TRY(DataFolder::locate(flags.data));
  const wire::LocalSettingsT asked = SPATE_TRY(asked_settings(flags));
  LocalPlan plan{.try_default_port = !flags.port->given};
  plan.mount_point = SPATE_TRY(real_path(flags.mount_point));
  if (is_within(folder.path(), plan.mount_point) || is_within(plan.mount_point, folder.path())) {
    return fail(misuse, "the mount point {} and the data folder {} cannot lie one in the other",
                plan.mount_point, folder.path());
  }
  SPATE_TRY(fuse::check_available());

  SPATE_TRY(make_folders(folder.path()));
  FileDescriptor lock = SPATE_TRY(folder.lock());
  plan.settings = SPATE_TRY(prepare(folder, asked));
  const StopSignals signals;
  const StartedCluster started = SPATE_TRY(start_cluster(folder, plan, signals));
  lock = {};

  if (!started.caveat.empty()) report(started.caveat);
  // The cluster is up whether or not anyone reads this.
  std::ignore = print(fmt::format(
      "SpateFS is mounted at {} (nodes: {}, replicas: {}, address: {}, data: {})\n{}{}",
      printable(plan.mount_point), started.nodes, plan.settings.replicas, started.address,
      printable(folder.path()),
      started.dashboard.empty() ? "" : fmt::format("The dashboard is at {}\n", started.dashboard),
      flags.detach ? "" : "Press Ctrl-C to take it down.\n"));
  if (flags.detach) return {};
  return stay_in_foreground(folder, signals);
}

}  // namespace

void add_up(Program& program) {
  Command& command = program.add("up", "Start a local cluster, or what it lacks, and mount it");
  auto& flags = command.make<UpFlags>();
  wire::LocalSettingsT& settings = flags.settings;
  command.argument("MOUNT", flags.mount_point, "The folder to mount it on").require();
  declare_data_flag(command, flags.data);
  command.option("--nodes", as_number(settings.nodes, 1, max_local_nodes),
                 "Storage nodes; a later run may add more (default: 3)");
  command.option("--replicas", as_number(settings.replicas, 1, wire::max_replicas),
                 "Copies of each chunk (default: 3, or the nodes if fewer)");
  command.option("--capacity", as_size(settings.capacity_bytes, 1),
                 "The most that each node stores (default: what the disk has room for)");
  command.option("--replace-after", as_milliseconds(settings.replace_after_ms),
                 "How long to wait for a failed node before copying elsewhere (default: 5m)");
  command.option("--scrub-interval", as_milliseconds(settings.scrub_interval_ms),
                 "The pause between scrubs of each disk (default: 24h)");
  command.option("--store", as_text(settings.store, "URL"),
                 "The metadata store (default: embedded, in the data folder)");
  command.option("--metas", as_number(settings.metas, 1, max_local_metas),
                 "Meta servers, of a shared store (default: 1)");
  flags.port = &command.option("--port", as_number(settings.port),
                               "The first meta server's port (default: 7420, or else a free one)");
  declare_transport(command, settings.transport, settings.rdma_devices, settings.rdma_provider);
  command.toggle("--detach", flags.detach, "Return once it is usable, and leave it running");
  command.on_run([&flags] { return run_up(flags); });
}

}  // namespace spate::cli
