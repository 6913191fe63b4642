#include "cli/status.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/text.h"
#include "cli/cluster_flags.h"
#include "cli/columns.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "client/client.h"
#include "cluster/status.h"
#include "kv/engines/store_url.h"

namespace spate::cli {
namespace {

struct StatusFlags {
  ClusterFlags cluster{.deadline = status_deadline};
  bool json = false;
};

bool is_shared(const wire::StatusReplyT& status) {
  const auto store = kv::StoreUrl::parse(status.store);
  return store && !store->is_embedded();
}

JsonObject to_json(const std::vector<std::unique_ptr<wire::CounterT>>& counters) {
  JsonObject object;
  for (const auto& counter : counters) object.set(counter->name, counter->value);
  return object;
}

bool offers_rdma(const wire::NodeStatusT& node) {
  return node.transport && !node.transport->devices.empty();
}

JsonObject to_json(const wire::TransportReportT& report) {
  JsonObject object;
  object.set("provider", report.provider)
      .set("devices", report.devices)
      .set("problem", report.problem);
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
        .set("damaged_chunks", disk->damaged_chunks)
        .set("fault", disk->fault);
  }
  JsonObject object;
  object.set("id", raw(node.id))
      .set("role", wire::EnumNameRole(node.role))
      .set("address", node.address)
      .set("state", wire::EnumNameNodeState(node.state))
      .set("manager", node.manager)
      .set("duty", wire::EnumNameNodeDuty(node.duty))
      .set("rack", node.rack)
      .set("chains", node.chains)
      .set("pid", node.pid)
      .set("disks", paths)
      .set("disk_usage", usage)
      .set("transport", offers_rdma(node) ? "rdma" : "tcp")
      .set("requires_tls", node.transport && node.transport->requires_tls)
      .set("rdma", to_json(node.transport ? *node.transport : wire::TransportReportT()))
      .set("counters", to_json(node.counters));
  return object;
}

JsonObject to_json(const wire::RecoveryT& recovery) {
  JsonObject object;
  object.set("degraded_chains", recovery.degraded_chains)
      .set("unwritable_chains", recovery.unwritable_chains)
      .set("unavailable_chains", recovery.unavailable_chains)
      .set("syncing_chains", recovery.syncing_chains)
      .set("stuck_chains", recovery.stuck_chains)
      .set("chains_left", recovery.chains_left)
      .set("bytes_left", recovery.bytes_left)
      .set("rebalancing", recovery.rebalancing)
      .set("damaged_chunks", recovery.damaged_chunks)
      .set("full_disks", recovery.full_disks)
      .set("lost_chains", recovery.lost_chains);
  return object;
}

std::vector<JsonObject> to_json(const std::vector<wire::TableStatus>& tables) {
  std::vector<JsonObject> objects;
  for (const wire::TableStatus& table : tables) {
    objects.emplace_back()
        .set("id", raw(table.id()))
        .set("replicas", table.replicas())
        .set("min_replicas", table.min_replicas())
        .set("chains", table.chains())
        .set("degraded_chains", table.degraded_chains())
        .set("lost_chains", table.lost_chains())
        .set("used_bytes", table.used_bytes())
        .set("free_bytes", table.free_bytes());
  }
  return objects;
}

std::string describe(const wire::DiskReportT& disk) {
  if (!disk.fault.empty()) return fmt::format("{} ({})", disk.path, disk.fault);
  if (disk.capacity_bytes == 0) return disk.path;
  return fmt::format("{} ({} of {})", disk.path, format_size(disk.used_bytes),
                     format_size(disk.capacity_bytes));
}

std::string to_text(const std::vector<wire::TableStatus>& tables) {
  std::vector<std::array<std::string, 7>> rows{
      {"REPLICAS", "MINIMUM", "CHAINS", "DEGRADED", "LOST", "USED", "FREE"}};
  for (const wire::TableStatus& table : tables) {
    const bool is_standard = table.id() == ChainTableId::standard;
    rows.push_back({std::to_string(table.replicas()) + (is_standard ? " (default)" : ""),
                    std::to_string(table.min_replicas()), std::to_string(table.chains()),
                    std::to_string(table.degraded_chains()), std::to_string(table.lost_chains()),
                    format_size(table.used_bytes()), format_size(table.free_bytes())});
  }
  return align_columns(rows);
}

// Of the storage nodes that are up.
std::string transports_table(const wire::StatusReplyT& status) {
  std::vector<std::array<std::string, 6>> rows{
      {"NODE", "RDMA LINKS", "BY RDMA", "TCP LINKS", "BY TCP", "RDMA DEVICES"}};
  for (const auto& node : status.nodes) {
    if (node->role != wire::Role::storage || node->state != wire::NodeState::up) continue;
    std::map<std::string, uint64_t> count;
    for (const auto& counter : node->counters) count[counter->name] = counter->value;
    std::string devices = node->transport ? "none: " + node->transport->problem : "none";
    if (offers_rdma(*node)) {
      devices = fmt::format("{} ({})", fmt::join(node->transport->devices, ", "),
                            node->transport->provider);
    }
    rows.push_back({std::to_string(raw(node->id)), std::to_string(count["rdma_connections"]),
                    format_size(count["rdma_read_bytes"] + count["rdma_write_bytes"] +
                                count["rdma_message_bytes"]),
                    std::to_string(count["tcp_connections"]), format_size(count["tcp_bytes"]),
                    printable(devices)});
  }
  return align_columns(rows);
}

// Empty if no server requires it.
std::string tls_line(const wire::StatusReplyT& status) {
  size_t nodes = 0;
  size_t requiring = 0;
  for (const auto& node : status.nodes) {
    if (node->state != wire::NodeState::up) continue;
    ++nodes;
    requiring += node->transport && node->transport->requires_tls ? 1 : 0;
  }
  if (requiring == 0) return "";
  return fmt::format("TLS is required by {} of the {} servers that are up\n", requiring, nodes);
}

std::string to_text(const wire::StatusReplyT& status) {
  std::string text = fmt::format("Cluster {} is {}\n", hexadecimal_id(raw(status.cluster)),
                                 status.healthy ? "healthy" : "NOT healthy");
  for (const std::string& problem : status.problems) text += "  - " + printable(problem) + "\n";
  for (const std::string& note : status.notes) text += "Note: " + printable(note) + "\n";
  if (const wire::RecoveryT recovery = recovery_of(status); recovery.chains_left > 0) {
    text += fmt::format("{}: {} ({} syncing)\n",
                        recovery.degraded_chains > 0 ? "Recovery" : "Rebalancing",
                        work_left(recovery), recovery.syncing_chains);
  }
  if (is_shared(status)) text += fmt::format("Metadata is in {}\n", printable(status.store));
  const bool has_rdma =
      std::ranges::any_of(status.nodes, [](const auto& node) { return offers_rdma(*node); });
  if (!has_rdma) text += "File data moves by TCP\n";
  text += tls_line(status);
  if (!status.dashboard.empty()) {
    text += fmt::format("The manager's host has a dashboard at {}\n", printable(status.dashboard));
  }
  text += fmt::format("Files use {} of {} (replicas: {}, chains: {})\n\n",
                      format_size(status.used_bytes), format_size(status.capacity_bytes),
                      status.replicas, status.chains);
  if (status.tables.size() > 1) text += to_text(status.tables) + "\n";
  if (has_rdma) text += transports_table(status) + "\n";
  return text + nodes_table(status);
}

Result<> run_status(const StatusFlags& flags) {
  const std::unique_ptr<client::Client> client = SPATE_TRY(flags.cluster.connect());
  const wire::StatusReplyT status = SPATE_TRY(client->status());
  return flags.json ? print_json(status_json(status)) : print(to_text(status));
}

}  // namespace

JsonObject status_json(const wire::StatusReplyT& status) {
  JsonObject object;
  object.set("healthy", status.healthy)
      .set("problems", status.problems)
      .set("notes", status.notes)
      .set("recovery", to_json(recovery_of(status)))
      .set("cluster", hexadecimal_id(raw(status.cluster)))
      .set("store", status.store)
      .set("dashboard", status.dashboard)
      .set("replicas", status.replicas)
      .set("min_replicas", status.min_replicas)
      .set("chains", status.chains)
      .set("capacity_bytes", status.capacity_bytes)
      .set("used_bytes", status.used_bytes)
      .set("tables", to_json(status.tables))
      .set("nodes", nodes_json(status))
      .set("counters", to_json(status.counters));
  return object;
}

std::vector<JsonObject> nodes_json(const wire::StatusReplyT& status) {
  std::vector<JsonObject> nodes;
  nodes.reserve(status.nodes.size());
  for (const auto& node : status.nodes) nodes.push_back(to_json(*node));
  return nodes;
}

std::string nodes_table(const wire::StatusReplyT& status) {
  using Row = std::array<std::string, 8>;
  std::vector<Row> rows{{"NODE", "ROLE", "STATE", "ADDRESS", "RACK", "PID", "CHAINS", "DISKS"}};
  for (const auto& node : status.nodes) {
    std::string state = wire::EnumNameNodeState(node->state);
    if (node->manager && is_shared(status)) state += ",manager";
    if (node->duty != wire::NodeDuty::active) {
      state += fmt::format(",{}", wire::EnumNameNodeDuty(node->duty));
    }
    rows.push_back({std::to_string(raw(node->id)), wire::EnumNameRole(node->role), state,
                    printable(node->address), node->rack.empty() ? "-" : printable(node->rack),
                    std::to_string(node->pid), std::to_string(node->chains), ""});
    for (const auto& disk : node->disks) {
      if (disk != node->disks.front()) rows.emplace_back();
      rows.back().back() = printable(describe(*disk));
    }
  }
  return align_columns(rows);
}

wire::RecoveryT recovery_of(const wire::StatusReplyT& status) {
  return status.recovery ? *status.recovery : wire::RecoveryT{};
}

std::string work_left(const wire::RecoveryT& recovery) {
  return fmt::format("{} and {} left", cluster::count_of(recovery.chains_left, "chain"),
                     format_size(recovery.bytes_left));
}

void add_status(Program& program) {
  Command& command = program.add("status", "Show a cluster's health, nodes and disks");
  auto& flags = command.make<StatusFlags>();
  flags.cluster.declare(command);
  command.toggle("--json", flags.json, "Print one JSON object");
  command.on_run([&flags] { return run_status(flags); });
}

}  // namespace spate::cli
