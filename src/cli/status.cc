#include "base/text.h"
#include "cli/cluster_flags.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/output.h"
#include "client/client.h"

namespace spate::cli {
namespace {

// Someone who asks how the cluster is wants to hear of an outage, not to wait it out.
constexpr Duration default_deadline = 5s;

struct StatusFlags {
  ClusterFlags cluster{.deadline = default_deadline};
  bool json = false;
};

// As text, because many readers of JSON round numbers this large.
std::string hexadecimal_id(uint64_t id) { return fmt::format("{:016x}", id); }

JsonObject to_json(const std::vector<std::unique_ptr<wire::CounterT>>& counters) {
  JsonObject object;
  for (const auto& counter : counters) object.set(counter->name, counter->value);
  return object;
}

JsonObject to_json(const wire::NodeStatusT& node) {
  std::vector<std::string> paths;
  std::vector<JsonObject> usage;
  for (const auto& disk : node.disks) {
    paths.push_back(disk->path);
    usage.emplace_back()
        .set("id", hexadecimal_id(raw(disk->id)))
        .set("path", disk->path)
        .set("capacity_bytes", disk->capacity_bytes)
        .set("used_bytes", disk->used_bytes)
        .set("fault", disk->fault);
  }
  JsonObject object;
  object.set("id", raw(node.id))
      .set("role", wire::EnumNameRole(node.role))
      .set("address", node.address)
      .set("state", wire::EnumNameNodeState(node.state))
      .set("pid", node.pid)
      .set("disks", paths)
      .set("disk_usage", usage)
      .set("counters", to_json(node.counters));
  return object;
}

JsonObject to_json(const wire::StatusReplyT& status) {
  std::vector<JsonObject> nodes;
  nodes.reserve(status.nodes.size());
  for (const auto& node : status.nodes) nodes.push_back(to_json(*node));
  JsonObject object;
  object.set("healthy", status.healthy)
      .set("problems", status.problems)
      .set("cluster", hexadecimal_id(raw(status.cluster)))
      .set("replicas", status.replicas)
      .set("chains", status.chains)
      .set("capacity_bytes", status.capacity_bytes)
      .set("used_bytes", status.used_bytes)
      .set("nodes", nodes)
      .set("counters", to_json(status.counters));
  return object;
}

std::string describe(const wire::DiskReportT& disk) {
  if (!disk.fault.empty()) return fmt::format("{} ({})", disk.path, disk.fault);
  if (disk.capacity_bytes == 0) return disk.path;
  return fmt::format("{} ({} of {})", disk.path, format_size(disk.used_bytes),
                     format_size(disk.capacity_bytes));
}

std::string to_text(const wire::StatusReplyT& status) {
  std::string text = fmt::format("Cluster {} is {}\n", hexadecimal_id(raw(status.cluster)),
                                 status.healthy ? "healthy" : "NOT healthy");
  for (const std::string& problem : status.problems) text += "  - " + printable(problem) + "\n";
  text += fmt::format("Files use {} of {} (replicas: {}, chains: {})\n\n",
                      format_size(status.used_bytes), format_size(status.capacity_bytes),
                      status.replicas, status.chains);

  size_t address_width = std::string_view("ADDRESS").size();
  for (const auto& node : status.nodes) {
    address_width = std::max(address_width, node->address.size());
  }
  const auto add_row = [&](const auto& id, std::string_view role, std::string_view state,
                           std::string_view address, const auto& pid, std::string_view disk) {
    text +=
        fmt::format("{:>4}  {:<7}  {:<5}  {:<{}}  {:>7}{}{}\n", id, role, state, printable(address),
                    address_width, pid, disk.empty() ? "" : "  ", printable(disk));
  };
  add_row("NODE", "ROLE", "STATE", "ADDRESS", "PID", "DISKS");
  for (const auto& node : status.nodes) {
    add_row(raw(node->id), wire::EnumNameRole(node->role), wire::EnumNameNodeState(node->state),
            node->address, node->pid, node->disks.empty() ? "" : describe(*node->disks.front()));
    for (size_t i = 1; i < node->disks.size(); ++i) {
      add_row("", "", "", "", "", describe(*node->disks[i]));
    }
  }
  return text;
}

Result<> run_status(const StatusFlags& flags) {
  const std::unique_ptr<client::Client> client = SPATE_TRY(flags.cluster.connect());
  const wire::StatusReplyT status = SPATE_TRY(client->status());
  return flags.json ? print_json(to_json(status)) : print(to_text(status));
}

}  // namespace

void add_status(Program& program) {
  Command& command = program.add("status", "Show a cluster's health, nodes and disks");
  auto& flags = command.make<StatusFlags>();
  flags.cluster.declare(command);
  command.toggle("--json", flags.json, "Print one JSON object");
  command.on_run([&flags] { return run_status(flags); });
}

}  // namespace spate::cli
