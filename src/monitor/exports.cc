#include "monitor/exports.h"

#include <algorithm>
#include <array>

namespace spate::monitor {
namespace {

struct CounterMeaning {
  std::string_view name;
  std::string_view help;
  bool is_gauge = false;
};

constexpr auto counter_meanings = std::to_array<CounterMeaning>({
    {"meta_requests", "File requests from clients."},
    {"lease_renewals", "Renewals of clients' leases."},
    {"leases_expired", "Clients that fell silent."},
    {"files_reclaimed", "Removed files whose chunks have been freed."},
    {"entries_removed", "Entries removed in the background."},
    {"store_retries", "Transactions that were run again."},
    {"detachments_pending", "Trees that are being removed in the background.", true},
    {"chunk_reads", "Reads of chunks."},
    {"chunk_read_bytes", "Bytes read from chunks."},
    {"chunk_writes", "Changes to chunks, as any replica."},
    {"chunk_written_bytes", "Bytes written to chunks, as any replica."},
    {"disk_reads", "Reads of chunks that were not shared with another under way."},
    {"version_queries", "Reads that had to ask a chain's tail."},
    {"lapsed_leases", "Times that a disk lost touch with the manager."},
    {"pending_chunks", "Chunks with a change that is not committed yet.", true},
    {"resynced_bytes", "Bytes sent to replicas that were catching up."},
    {"repaired_chunks", "Damaged chunks that were mended from another replica."},
    {"scrubs", "Finished scrubs of a whole disk."},
    {"tcp_connections", "Open connections for file data, by TCP.", true},
    {"rdma_connections", "Open connections for file data, by RDMA.", true},
    {"kvcache_entries", "Values in KV caches.", true},
    {"kvcache_used_bytes", "What the values in KV caches take.", true},
    {"kvcache_held_bytes", "The disk space that KV caches hold.", true},
    {"kvcache_hits", "Keys that clients found, as they have reported to this node."},
    {"kvcache_misses", "Keys that clients did not find, as they have reported to this node."},
});

void add_recovery(Metrics& metrics, const wire::RecoveryT& recovery) {
  for (const auto& [state, count] : {std::pair{"degraded", recovery.degraded_chains},
                                     {"unwritable", recovery.unwritable_chains},
                                     {"unavailable", recovery.unavailable_chains},
                                     {"syncing", recovery.syncing_chains},
                                     {"stuck", recovery.stuck_chains},
                                     {"lost", recovery.lost_chains}}) {
    metrics.gauge("cluster_troubled_chains", "Chains in a state. One may be in several.", count,
                  {{"state", state}});
  }
  metrics.gauge("cluster_recovery_left_bytes", "What is still to be compared or copied.",
                static_cast<double>(recovery.bytes_left));
  metrics.gauge("cluster_damaged_chunks", "Chunks for which no replica has the right bytes.",
                static_cast<double>(recovery.damaged_chunks));
  metrics.gauge("cluster_full_disks", "Disks that have no room.", recovery.full_disks);
}

}  // namespace

Routes routes_of(const Role& role) {
  const auto scrape = [role] {
    Metrics metrics;
    metrics.gauge("ready", "Whether the process can serve, as /readyz says.",
                  role.check_ready() ? 1 : 0, {{"role", role.name}});
    role.add_metrics(metrics);
    return Page{metrics.text(), "text/plain; version=0.0.4; charset=utf-8"};
  };
  const auto readiness = [role] {
    const Result<> ready = role.check_ready();
    return ready ? Page{"ready\n"} : Page{.body = ready.error().message + "\n", .status = 503};
  };
  return {
      {"/metrics", scrape}, {"/readyz", readiness}, {"/healthz", [] { return Page{"alive\n"}; }}};
}

void add_meters(Metrics& metrics, const wire::MetersReplyT& meters) {
  metrics.gauge("uptime_seconds", "How long the server has been running.",
                to_seconds(Duration(meters.uptime_ns)));
  metrics.counter("refused_connections", "Connections with a wrong key or token, or none.",
                  meters.refusals);
  for (const auto& procedure : meters.procedures) {
    const Labels labels{{"procedure", procedure->name},
                        {"work", wire::EnumNameWork(procedure->work)}};
    metrics.latencies("request_duration_seconds",
                      "From a request's first bytes until its reply is ready.",
                      procedure->latency_counts, Duration(procedure->total_latency_ns), labels);
    metrics.counter("request_errors", "Requests that failed for a fault or an outage.",
                    procedure->errors, labels);
    metrics.counter("request_received_bytes", "Bulk data in requests.", procedure->received_bytes,
                    labels);
    metrics.counter("request_sent_bytes", "Bulk data in replies.", procedure->sent_bytes, labels);
  }
}

void add_counter(Metrics& metrics, const wire::CounterT& counter) {
  const auto* found = std::ranges::find(counter_meanings, counter.name, &CounterMeaning::name);
  if (found == counter_meanings.end()) {
    return metrics.counter(counter.name, "As in spate status --json.", counter.value);
  }
  found->is_gauge ? metrics.gauge(counter.name, found->help, static_cast<double>(counter.value))
                  : metrics.counter(counter.name, found->help, counter.value);
}

void add_disk(Metrics& metrics, const wire::DiskReportT& disk) {
  const Labels labels{{"disk", disk.path}};
  metrics.gauge("disk_failed", "Whether the disk is out of service.", disk.fault.empty() ? 0 : 1,
                labels);
  metrics.gauge("disk_capacity_bytes", "What the disk may store.",
                static_cast<double>(disk.capacity_bytes), labels);
  metrics.gauge("disk_used_bytes", "What its chunks take.", static_cast<double>(disk.used_bytes),
                labels);
}

void add_cluster(Metrics& metrics, const wire::StatusReplyT& status) {
  metrics.gauge("cluster_healthy", "Whether every chain has all its replicas in sync.",
                status.healthy ? 1 : 0);
  metrics.gauge("cluster_capacity_bytes", "What files can hold, after replication.",
                static_cast<double>(status.capacity_bytes));
  metrics.gauge("cluster_used_bytes", "What files hold, after replication.",
                static_cast<double>(status.used_bytes));
  metrics.gauge("cluster_chains", "Chains of all tables.", status.chains);
  if (status.recovery) add_recovery(metrics, *status.recovery);
  for (const auto& node : status.nodes) {
    const Labels labels{{"node", std::to_string(raw(node->id))},
                        {"role", wire::EnumNameRole(node->role)},
                        {"address", node->address}};
    metrics.gauge("cluster_node_up", "Whether the manager hears from the node.",
                  node->state == wire::NodeState::up ? 1 : 0, labels);
    if (node->role != wire::Role::storage) continue;
    const auto failed =
        std::ranges::count_if(node->disks, [](const auto& disk) { return !disk->fault.empty(); });
    metrics.gauge("cluster_node_failed_disks", "Its disks that are out of service.",
                  static_cast<double>(failed), labels);
  }
}

}  // namespace spate::monitor
