#include "cli/local_start.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <map>
#include <set>

#include "cli/child.h"
#include "cli/cluster_flags.h"
#include "cli/local_settings.h"
#include "cli/local_stop.h"
#include "cli/mount_point.h"
#include "cli/output.h"
#include "cli/status.h"
#include "cli/stores.h"
#include "client/options.h"
#include "io/network.h"
#include "wire/cluster.h"

namespace spate::cli {
namespace {

constexpr Duration poll_interval = 20ms;
constexpr Duration status_timeout = 2s;
// These run from when the last process was ready, which may take any time to recover its data.
// After the first, a cluster that can be written will do. The second starts again on any progress.
constexpr Duration recovery_patience = 10s;
constexpr Duration health_timeout = 30s;
constexpr uint64_t max_log_bytes = 16 * mib;

std::string loopback(uint16_t port) { return io::Address{"127.0.0.1", port}.text(); }

// A bare call, unlike a client, holds no lease and does not wait out an outage.
Result<wire::StatusReplyT> ask_status(const std::string& address, io::ClusterKey key) {
  io::EventLoop loop("spate-status");
  const std::unique_ptr<io::Network> network = io::make_tcp_network(loop, std::move(key));
  auto status = wait_for<wire::StatusReplyT>([&](Callback<wire::StatusReplyT> done) {
    loop.post([&, done = std::move(done)]() mutable {
      io::call(*network, address, io::Lane::control, wire::StatusRequestT{}, status_timeout,
               std::move(done));
    });
  });
  loop.stop();
  return status;
}

void set_aside_if_large(const std::string& log_file) {
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(log_file, error);
  if (!error && size > max_log_bytes) std::filesystem::rename(log_file, log_file + ".old", error);
}

// Of the folder that is a local node's one disk.
std::string name_of(const wire::NodeStatusT& node) {
  return node.disks.empty() ? "" : std::filesystem::path(node.disks.front()->path).filename();
}

struct Readiness {
  // What keeps the cluster from being healthy. Empty if nothing does.
  std::string problem;
  // Every process has joined, and the chains have formed.
  bool assembled = false;
  bool recollecting = false;
  wire::RecoveryT recovery;
};

class Starter {
 public:
  Starter(const DataFolder& folder, LocalPlan plan, const StopSignals& signals)
      : folder_(folder),
        plan_(std::move(plan)),
        signals_(signals),
        key_file_(client::key_file(folder.path())) {}

  Result<StartedCluster> start() {
    // Each round looks again for what is missing: a process that was killed a moment ago may
    // still have held its lock in the round before.
    TimePoint last_start = std::chrono::steady_clock::now();
    TimePoint last_progress = last_start;
    uint64_t bytes_left = 0;
    while (true) {
      const size_t started_before = started_.size();
      SPATE_TRY(start_metas());
      const Readiness readiness = SPATE_TRY(start_rest());
      const wire::RecoveryT& recovery = readiness.recovery;
      if (readiness.problem.empty()) return finish("");

      const TimePoint now = std::chrono::steady_clock::now();
      if (started_.size() > started_before) last_start = last_progress = now;
      if (recovery.bytes_left < std::exchange(bytes_left, recovery.bytes_left)) last_progress = now;
      if (readiness.assembled && recovery.unwritable_chains == 0 &&
          now - last_start > recovery_patience) {
        return finish(recovery.syncing_chains == 0
                          ? "the cluster is usable, but not healthy: " + readiness.problem
                          : fmt::format("the cluster is usable, and recovery goes on, with {}; "
                                        "'spate status' follows it",
                                        work_left(recovery)));
      }
      if (now - last_progress > health_timeout) {
        keeps_running_ =
            readiness.recollecting || (readiness.assembled && recovery.unavailable_chains > 0);
        return fail(ETIMEDOUT, "the cluster is not healthy after {} s: {}; see {}{}",
                    to_seconds(health_timeout), readiness.problem, folder_.home("logs"),
                    keeps_running_ ? "; its servers are left running, for 'spate node'" : "");
      }
      SPATE_TRY(pause(poll_interval));
    }
  }

  void undo() {
    if (keeps_running_) return;
    for (auto name = started_.rbegin(); name != started_.rend(); ++name) {
      const Result<> stopped = stop_processes(folder_, {*name});
      if (!stopped) report(stopped.error().message);
    }
  }

 private:
  uint32_t meta_count() const { return std::max(plan_.settings.metas, 1U); }

  uint16_t& port_of(uint32_t meta) {
    if (meta == 1) return plan_.settings.port;
    std::vector<uint16_t>& ports = plan_.settings.more_ports;
    ports.resize(std::max<size_t>(ports.size(), meta - 1));
    return ports[meta - 2];
  }

  std::string first_address() const { return loopback(plan_.settings.port); }

  // Of all the meta servers.
  std::string address() {
    std::string list = first_address();
    for (uint32_t meta = 2; meta <= meta_count(); ++meta) list += "," + loopback(port_of(meta));
    return list;
  }

  Result<StartedCluster> finish(std::string caveat) {
    SPATE_TRY(start_mount());
    return StartedCluster{address(), static_cast<uint32_t>(node_names().size()), std::move(caveat),
                          dashboard_};
  }

  Result<> pause(Duration duration) const {
    if (signals_.wait_for(duration)) return fail(EINTR, "interrupted while starting");
    return {};
  }

  Result<> launch(const std::string& name, std::vector<std::string> words,
                  std::vector<std::string> environment = {}) {
    words.push_back("--key-file=" + key_file_);
    set_aside_if_large(folder_.log_file(name));
    Child child = SPATE_TRY(Child::start({.words = std::move(words),
                                          .log_file = folder_.log_file(name),
                                          .lock_file = folder_.lock_file(name),
                                          .environment = std::move(environment)}));
    children_.insert_or_assign(name, std::move(child));
    started_.push_back(name);
    return {};
  }

  std::vector<std::string> with_transport(std::vector<std::string> words) const {
    std::ranges::move(transport_flags(transport_of(plan_.settings)), std::back_inserter(words));
    return words;
  }

  // Gives the address that the process announces.
  Result<std::string> await_ready(const std::string& name, std::string_view title) {
    while (true) {
      auto ready = children_.at(name).await_ready(poll_interval);
      if (!ready) return fail_about(fmt::format("{} did not start", title), ready.error());
      if (*ready) return **std::move(ready);
      SPATE_TRY(pause(0s));
    }
  }

  Result<> check_children() {
    for (auto& [name, child] : children_) {
      const Result<> alive = child.check_alive();
      if (!alive) return fail_about(name + " did not start", alive.error());
    }
    return {};
  }

  Result<bool> is_missing(const std::string& name) const {
    return !children_.contains(name) && !SPATE_TRY(folder_.find_process(name));
  }

  Result<std::string> start_meta_on(const std::string& name, uint16_t port) {
    const wire::LocalSettingsT& settings = plan_.settings;
    const std::string store = settings.store.empty() ? folder_.home(name) : settings.store;
    std::vector<std::string> words{"meta", "--listen=" + loopback(port),
                                   fmt::format("--replicas={}", settings.replicas),
                                   fmt::format("--expect-nodes={}", settings.nodes)};
    if (settings.replace_after_ms != 0) {
      words.push_back(fmt::format("--replace-after={}ms", settings.replace_after_ms));
    }
    if (!settings.transport.empty()) words.push_back("--transport=" + settings.transport);
    SPATE_TRY(launch(name, std::move(words), {fmt::format("{}={}", store_variable, store)}));
    return await_ready(name, "the meta server");
  }

  Result<> start_metas() {
    for (uint32_t meta = 1; meta <= meta_count(); ++meta) {
      const std::string name = meta_name(meta);
      if (!SPATE_TRY(is_missing(name))) continue;
      uint16_t& port = port_of(meta);
      const bool tries_default = meta == 1 && port == 0 && plan_.try_default_port;
      Result<std::string> bound = start_meta_on(name, tries_default ? default_port : port);
      // Clients learn of the others from the first, so those may move.
      if ((tries_default || meta > 1) && !bound && bound.error().code == EADDRINUSE) {
        bound = start_meta_on(name, 0);
      }
      port = SPATE_TRY(io::parse_address(SPATE_TRY(std::move(bound)))).port;
      SPATE_TRY(folder_.save_settings(plan_.settings));
    }
    if (announced_ == address()) return {};
    announced_ = address();
    return replace_file(client::address_file(folder_.path()), announced_ + "\n");
  }

  // Only the manager knows which nodes have been removed, so none starts until it has answered.
  Result<Readiness> start_rest() {
    const Result<wire::StatusReplyT> status =
        ask_status(loopback(port_of(asked_meta_)), SPATE_TRY(io::ClusterKey::load(key_file_)));
    if (!status && !io::is_transient(status.error())) return fail(status.error());
    if (status) note_removed(*status);
    if (status) dashboard_ = status->dashboard;
    if (!status) asked_meta_ = asked_meta_ % meta_count() + 1;
    SPATE_TRY(check_children());
    if (!status) return Readiness{.problem = status.error().message};
    SPATE_TRY(start_nodes());
    return judge(*status);
  }

  void note_removed(const wire::StatusReplyT& status) {
    removed_.clear();
    for (const auto& node : status.removed) removed_.insert(name_of(*node));
    for (const auto& node : status.nodes) removed_.erase(name_of(*node));  // It has a successor.
    for (const std::string& name : removed_) children_.erase(name);
  }

  std::vector<std::string> node_names() const {
    std::vector<std::string> names;
    for (uint32_t number = 1; number <= plan_.settings.nodes; ++number) {
      if (!removed_.contains(node_name(number))) names.push_back(node_name(number));
    }
    return names;
  }

  Result<> start_nodes() {
    std::vector<std::string> launched;
    for (const std::string& name : node_names()) {
      if (!SPATE_TRY(is_missing(name))) continue;
      std::vector<std::string> words{"storage", "--disk=" + folder_.home(name),
                                     "--listen=" + loopback(0), "--cluster=" + address()};
      if (plan_.settings.capacity_bytes != 0) {
        words.push_back(fmt::format("--capacity={}", plan_.settings.capacity_bytes));
      }
      if (plan_.settings.scrub_interval_ms != 0) {
        words.push_back(fmt::format("--scrub-interval={}ms", plan_.settings.scrub_interval_ms));
      }
      SPATE_TRY(launch(name, with_transport(std::move(words))));
      launched.push_back(name);
    }
    for (const std::string& name : launched) SPATE_TRY(await_ready(name, name));
    return {};
  }

  Result<Readiness> judge(const wire::StatusReplyT& status) const {
    Readiness readiness{.problem = fmt::format("{}", fmt::join(status.problems, "; ")),
                        .recollecting = status.recollecting,
                        .recovery = recovery_of(status)};
    const auto add_problem = [&](std::string problem) {
      if (readiness.problem.empty()) readiness.problem = std::move(problem);
    };
    readiness.assembled = status.chains > 0 && !readiness.recovery.forming && !status.recollecting;
    // For a moment after a node has died, the manager still takes it to be up, even if a new node
    // has joined from the same folder.
    for (const std::string& name : node_names()) {
      const std::optional<pid_t> pid = SPATE_TRY(folder_.find_process(name));
      bool joined = false;
      for (const auto& node : status.nodes) {
        const bool is_up = node->state == wire::NodeState::up;
        if (pid == static_cast<pid_t>(node->pid) && is_up) {
          joined = true;
        } else if (!node->disks.empty() && node->disks.front()->path == folder_.home(name)) {
          add_problem(fmt::format("node {} in {} has stopped", raw(node->id), name));
          readiness.assembled &= !is_up;
        }
      }
      if (!joined) add_problem(name + " has not joined");
      readiness.assembled &= joined;
    }
    if (!readiness.assembled) add_problem("chains are about to form");
    return readiness;
  }

  Result<> start_mount() {
    const std::string& point = plan_.mount_point;
    const std::string name = mount_name(point);
    const std::optional<std::string> mounted = mounted_cluster(point);
    if (mounted && !is_stale_mount(point)) {
      if (mounted->substr(0, mounted->find(',')) == first_address()) return {};
      return fail(EBUSY, "{} is already a mount of the cluster at {}", point, *mounted);
    }
    // A process may be left whose mount was detached.
    SPATE_TRY(stop_processes(folder_, {name}));
    if (!mounted) SPATE_TRY(make_folders(point, 0755));
    SPATE_TRY(folder_.remember_mount(point));
    SPATE_TRY(launch(name, with_transport({"mount", point, "--cluster=" + address()})));
    SPATE_TRY(await_ready(name, "the mount"));
    if (is_stale_mount(point)) {
      return fail(EIO, "the mount at {} ended at once; see {}", point, folder_.log_file(name));
    }
    return {};
  }

  const DataFolder& folder_;
  LocalPlan plan_;
  const StopSignals& signals_;
  const std::string key_file_;
  std::string dashboard_;
  std::map<std::string, Child> children_;
  std::vector<std::string> started_;  // In order.
  std::set<std::string> removed_;
  uint32_t asked_meta_ = 1;
  std::string announced_;  // In the address file.
  bool keeps_running_ = false;
};

}  // namespace

Result<StartedCluster> start_cluster(const DataFolder& folder, LocalPlan plan,
                                     const StopSignals& signals) {
  Starter starter(folder, std::move(plan), signals);
  Result<StartedCluster> started = starter.start();
  if (!started) starter.undo();
  return started;
}

}  // namespace spate::cli
