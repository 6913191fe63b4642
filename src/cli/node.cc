#include <algorithm>
#include <cerrno>
#include <thread>

#include "cli/cluster_flags.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/status.h"
#include "client/client.h"
#include "cluster/status.h"

namespace spate::cli {
namespace {

constexpr Duration drain_poll_interval = 200ms;
constexpr Duration progress_interval = 3s;

struct NodeFlags {
  ClusterFlags cluster;
  std::string action;
  std::string node;
  bool force = false;
  bool no_wait = false;
  bool json = false;
};

Result<> list_nodes(const NodeFlags& flags) {
  if (!flags.node.empty()) return fail(misuse, "'spate node list' takes no node");
  ClusterFlags cluster = flags.cluster;
  if (cluster.deadline == ClusterFlags().deadline) cluster.deadline = status_deadline;
  const std::unique_ptr<client::Client> client = SPATE_TRY(cluster.connect());
  const wire::StatusReplyT status = SPATE_TRY(client->status());
  if (!flags.json) return print(nodes_table(status));
  JsonObject object;
  return print_json(object.set("nodes", nodes_json(status)));
}

Result<wire::NodeRequestT> make_request(const NodeFlags& flags) {
  wire::NodeRequestT request;
  const auto& actions = wire::EnumValuesNodeAction();
  const auto* action = std::ranges::find(actions, flags.action, wire::EnumNameNodeAction);
  if (action == std::end(actions)) {
    return fail(misuse, "'{}' is not one of list, drain, undrain, remove, abandon, excuse",
                flags.action);
  }
  request.action = *action;
  const Result<uint64_t> id = parse_number(flags.node, 1, UINT32_MAX);
  if (!id) {
    return fail(misuse, "'spate node {}' needs a node's id, as 'spate node list' shows it",
                flags.action);
  }
  request.node = static_cast<NodeId>(*id);
  return request;
}

// Asks without force first, because the refusal says what force will cost.
Result<> send(client::Client& client, wire::NodeRequestT request, bool force) {
  if (!force) return client.change_node(request);
  const Result<> gentle = client.change_node(request);
  if (!gentle && gentle.error().code == ENOTRECOVERABLE) report(gentle.error().message);
  if (!gentle && gentle.error().code == EIO) return gentle;
  request.force = true;
  return client.change_node(request);
}

bool holds_data(const wire::NodeStatusT& node) {
  const auto is_dropping = [](const auto& disk) {
    return disk->fault.empty() && std::ranges::any_of(disk->chains, &wire::ChainUsage::used_bytes);
  };
  return node.chains > 0 ||
         (node.state == wire::NodeState::up && std::ranges::any_of(node.disks, is_dropping));
}

std::string_view obstacle_to(const wire::RecoveryT& recovery) {
  if (recovery.unavailable_chains > 0) return ", and waits for a replica that is down";
  return recovery.stuck_chains > 0 ? ", and needs more room or another node" : "";
}

Result<> await_departure(client::Client& client, const wire::NodeRequestT& request) {
  TimePoint next_report = std::chrono::steady_clock::now() + progress_interval;
  while (true) {
    const wire::StatusReplyT status = SPATE_TRY(client.status());
    const auto found = std::ranges::find(status.nodes, request.node, &wire::NodeStatusT::id);
    if (found == status.nodes.end()) return {};
    const wire::NodeStatusT& node = **found;
    if (node.duty == wire::NodeDuty::active) {
      return fail(ECANCELED, "node {} was undrained in the meantime", raw(node.id));
    }
    if (request.action == wire::NodeAction::drain && !holds_data(node)) return {};

    if (const TimePoint now = std::chrono::steady_clock::now(); now >= next_report) {
      next_report = now + progress_interval;
      const wire::RecoveryT recovery = recovery_of(status);
      report(fmt::format("node {} is still in {}; the cluster has {}{}", raw(node.id),
                         cluster::count_of(node.chains, "chain"), work_left(recovery),
                         obstacle_to(recovery)));
    }
    std::this_thread::sleep_for(drain_poll_interval);
  }
}

std::string_view outcome_of(wire::NodeAction action, bool waited) {
  if (action == wire::NodeAction::undrain) return "active";
  if (action == wire::NodeAction::excuse) return "excused";
  if (action == wire::NodeAction::abandon) return "rid of its failed disks";
  if (action == wire::NodeAction::drain) return waited ? "drained" : "draining";
  return waited ? "removed" : "being removed";
}

Result<> run_node(const NodeFlags& flags) {
  if (flags.force && flags.action != "remove" && flags.action != "abandon") {
    return fail(misuse, "--force goes with 'remove' or 'abandon'");
  }
  if (flags.action == "list") return list_nodes(flags);
  const wire::NodeRequestT request = SPATE_TRY(make_request(flags));
  const std::unique_ptr<client::Client> client = SPATE_TRY(flags.cluster.connect());
  SPATE_TRY(send(*client, request, flags.force));
  const bool waits = !flags.no_wait && (request.action == wire::NodeAction::drain ||
                                        request.action == wire::NodeAction::remove);
  if (waits) SPATE_TRY(await_departure(*client, request));

  const std::string_view outcome = outcome_of(request.action, waits);
  if (!flags.json) return print(fmt::format("Node {} is {}\n", raw(request.node), outcome));
  JsonObject object;
  return print_json(object.set("id", raw(request.node)).set("outcome", outcome));
}

}  // namespace

void add_node(Program& program) {
  Command& command = program.add("node", "List, drain or remove storage nodes");
  auto& flags = command.make<NodeFlags>();
  command.argument("ACTION", flags.action, "list, drain, undrain, remove, abandon or excuse")
      .require();
  command.argument("NODE", flags.node, "The node's id");
  flags.cluster.declare(command);
  command.toggle("--force", flags.force,
                 "Give up failed disks at once, even if data is lost with them");
  command.toggle("--no-wait", flags.no_wait, "Return without waiting for the data to move");
  command.toggle("--json", flags.json, "Print one JSON object");
  command.on_run([&flags] { return run_node(flags); });
}

}  // namespace spate::cli
