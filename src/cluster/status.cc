#include "cluster/status.h"

#include <fmt/core.h>

#include <algorithm>

#include "cluster/chain_update.h"

namespace spate::cluster {
namespace {

using enum wire::ReplicaState;

// A disk may be given a capacity so large that a sum of them overflows 64 bits.
using Sum = __uint128_t;

uint64_t per_replica(Sum bytes, uint32_t replicas) {
  return static_cast<uint64_t>(std::min<Sum>(bytes / replicas, UINT64_MAX));
}

wire::NodeStatusT describe(const wire::NodeRecordT& record) {
  wire::NodeStatusT node;
  node.id = record.id;
  node.role = record.role;
  node.address = record.address;
  node.state = wire::NodeState::down;
  node.pid = record.pid;
  node.rack = record.rack;
  node.duty = record.duty;
  for (const auto& disk : record.disks) {
    auto& report = *node.disks.emplace_back(std::make_unique<wire::DiskReportT>());
    report.id = disk->id;
    report.path = disk->path;
  }
  return node;
}

class Describer {
 public:
  Describer(const State& state, const Outlook& outlook) : state_(state), outlook_(outlook) {}

  wire::StatusReplyT run(const std::vector<wire::CounterT>& meta_counters) {
    status_.cluster = state_.cluster.id;
    status_.replicas = state_.cluster.replicas;
    status_.min_replicas = state_.tables.at(ChainTableId::standard).min_replicas;
    status_.chains = static_cast<uint32_t>(state_.chains.size());
    for (const auto& [id, node] : state_.nodes) {
      show_node(node, id == state_.manager ? meta_counters : node.counters);
      judge_node(node);
    }
    for (const auto& [id, record] : state_.removed) {
      status_.removed.push_back(std::make_unique<wire::NodeStatusT>(describe(record)));
    }
    add_space();
    for (const auto& [id, table] : state_.tables) judge_table(table);
    add_counters();
    judge_cluster();
    status_.healthy = status_.problems.empty();
    status_.recovery = std::make_unique<wire::RecoveryT>(recovery_);
    return std::move(status_);
  }

 private:
  void show_node(const Node& node, const std::vector<wire::CounterT>& counters) {
    auto& shown =
        *status_.nodes.emplace_back(std::make_unique<wire::NodeStatusT>(describe(node.record)));
    if (node.liveness == Liveness::up) shown.state = wire::NodeState::up;
    shown.chains = state_.chains_on(node);
    shown.manager = node.record.id == state_.manager;
    for (const auto& report : shown.disks) {
      const Disk& disk = state_.disks.at(report->id);
      if (disk.present) {
        *report = disk.report;
      } else if (node.liveness == Liveness::up) {
        report->fault = "missing";
      }
    }
    if (node.transport) shown.transport = std::make_unique<wire::TransportReportT>(*node.transport);
    for (const wire::CounterT& counter : counters) {
      shown.counters.push_back(std::make_unique<wire::CounterT>(counter));
      totals_[counter.name] += counter.value;
    }
  }

  // A failure spoils health only while chains still list what has failed.
  void add_failure(uint32_t chains, std::string sentence) {
    (chains > 0 ? status_.problems : status_.notes).push_back(std::move(sentence));
  }

  void judge_node(const Node& node) {
    const uint32_t chains = state_.chains_on(node);
    if (!node.is_active()) {
      const bool removing = node.record.duty == wire::NodeDuty::removing;
      status_.notes.push_back(chains == 0 && !removing
                                  ? node.name() + " is drained"
                                  : fmt::format("{} is {}, with {} left", node.name(),
                                                removing ? "being removed" : "draining",
                                                count_of(chains, "chain")));
    }
    if (node.liveness != Liveness::up) {
      add_failure(chains,
                  node.name() + (node.liveness == Liveness::down
                                     ? " is down"
                                     : " has not been heard from since the manager started"));
      return;
    }
    if (node.transport && node.transport->needs_attention) {
      status_.notes.push_back(
          fmt::format("{} has trouble with RDMA: {}", node.name(), node.transport->problem));
    }
    for (const auto& record : node.record.disks) judge_disk(node, *record);
    if (chains > 0 && node.known < outlook_.needed_routing) {
      status_.problems.push_back(node.name() + " does not have the latest routing yet");
    }
  }

  void judge_disk(const Node& node, const wire::DiskRecordT& record) {
    const Disk& disk = state_.disks.at(record.id);
    if (!disk.present) {
      add_failure(disk.chains, fmt::format("disk {} is missing from {}", record.path, node.name()));
      return;
    }
    const std::string name = fmt::format("disk {} of {}", disk.report.path, node.name());
    if (!disk.report.fault.empty()) {
      add_failure(disk.chains, fmt::format("{} has failed: {}", name, disk.report.fault));
      return;
    }
    if (disk.report.damaged_chunks > 0) {
      recovery_.damaged_chunks += disk.report.damaged_chunks;
      status_.problems.push_back(
          fmt::format("{} has {} that no replica could mend; 'spate fsck' names the files", name,
                      count_of(disk.report.damaged_chunks, "damaged chunk")));
    }
    if (disk.full) {
      ++recovery_.full_disks;
      status_.notes.push_back(name + " is nearly full");
    }
    recovery_.rebalancing |= disk.has_strays;
  }

  void judge_table(const Table& table) {
    const uint32_t degraded_before = recovery_.degraded_chains;
    for (const ChainId id : table.chains) {
      if (const Chain& chain = state_.chains.at(id); !chain.is_lost()) judge_chain(chain, table);
    }
    const uint32_t degraded = recovery_.degraded_chains - degraded_before;
    if (degraded > 0) needed_nodes_ = std::max<size_t>(needed_nodes_, table.kept_replicas);
    recovery_.lost_chains += table.lost_chains;
    status_.tables.emplace_back(table.bytes, per_replica(free_bytes_, table.replicas), table.id,
                                table.replicas, table.min_replicas,
                                static_cast<uint32_t>(table.chains.size()), degraded,
                                table.lost_chains);
    if (table.kept_replicas < table.replicas) {
      status_.notes.push_back(
          fmt::format("new files that ask for {} replicas get only {}, for lack of nodes",
                      table.replicas, table.kept_replicas));
    }
  }

  void judge_chain(const Chain& chain, const Table& table) {
    const uint32_t replicas = table.kept_replicas;
    const auto& members = chain.record.members;
    const auto works = [this](const auto& member) {
      return state_.disks.at(member.disk()).works();
    };
    const uint32_t copies = count_nodes(
        members, [&](const auto& member) { return is_in_sync(member) && works(member); });
    const bool degraded = copies < replicas;
    if (degraded) {
      const bool is_held_up = std::ranges::any_of(
          members, [&](const auto& member) { return member.state() != offline && !works(member); });
      ++recovery_.degraded_chains;
      if (is_held_up || copies < table.min_replicas) ++recovery_.unwritable_chains;
      if (copies == 0) ++recovery_.unavailable_chains;
      const auto was_complete = [&](const auto& member) {
        return is_in_sync(member) || is_former(chain.record, member.disk());
      };
      if (copies == 0 && count_nodes(members, was_complete) == 1) {
        ++only_copies_[members.front().node()];
      }
    }

    const auto draining =
        static_cast<uint32_t>(std::ranges::count_if(members, [&](const auto& member) {
          return member.state() == serving && !state_.nodes.at(member.node()).is_active();
        }));
    if (!degraded && draining == 0 && state_.is_settled(chain)) return;
    ++recovery_.chains_left;
    recovery_.rebalancing |= !degraded;
    uint32_t copies_left = replicas - std::min(copies, replicas);
    copies_left += draining;
    if (find_member(chain.record, syncing) != nullptr) {
      ++recovery_.syncing_chains;
      recovery_.bytes_left += chain.bytes - std::min(chain.bytes, chain.checked_bytes);
      copies_left -= std::min(copies_left, 1U);
    }
    recovery_.bytes_left += copies_left * chain.bytes;
  }

  void judge_cluster() {
    const auto add_chains = [this](uint32_t count, std::string_view what) {
      if (count == 0) return;
      status_.problems.push_back(fmt::format("{} of {} chains {}", count, status_.chains, what));
    };
    add_chains(recovery_.degraded_chains, "lack a replica");
    add_chains(recovery_.unwritable_chains, "cannot be written");
    add_chains(recovery_.unavailable_chains, "cannot be read: no replica in sync is working");

    for (const auto& [node, chains] : only_copies_) {
      status_.notes.push_back(
          fmt::format("node {0} has the only copy of {1}; if that is gone for good, see 'spate "
                      "node abandon {0}'",
                      raw(node), count_of(chains, "chain")));
    }
    if (recovery_.lost_chains > 0) {
      status_.notes.push_back(
          fmt::format("the data on {} was given up as lost; 'spate fsck' names any files left",
                      count_of(recovery_.lost_chains, "chain")));
    }

    const size_t needed = status_.chains == 0 ? outlook_.needed_nodes : needed_nodes_;
    if (outlook_.usable_nodes < needed) {
      status_.problems.push_back(fmt::format("too few storage nodes are up: {} of the {} needed",
                                             outlook_.usable_nodes, needed));
    } else if (status_.chains == 0 || outlook_.forming) {
      (status_.chains == 0 ? status_.problems : status_.notes)
          .emplace_back("chains are about to form on new disks");
    }
    if (outlook_.stuck_chains > 0) {
      status_.notes.push_back(fmt::format("no other node has room for a replica of {}",
                                          count_of(outlook_.stuck_chains, "chain")));
    }
    recovery_.stuck_chains = outlook_.stuck_chains;
    recovery_.forming = outlook_.forming;
    recovery_.rebalancing |= outlook_.forming || outlook_.settling;
  }

  // Space is counted at the standard replicas, but for what the other tables take.
  void add_space() {
    Sum capacity_bytes = 0;
    Sum used_bytes = 0;
    for (const auto& [id, disk] : state_.disks) {
      if (disk.chains == 0 || !disk.present) continue;
      capacity_bytes += disk.report.capacity_bytes;
      used_bytes += disk.report.used_bytes;
      free_bytes_ += disk.free_bytes();
      const uint64_t taken_bytes =
          std::min({extra_table_bytes(disk), disk.report.used_bytes, disk.report.capacity_bytes});
      capacity_bytes -= taken_bytes;
      used_bytes -= taken_bytes;
    }
    for (const auto& [id, table] : state_.tables) {
      if (id == ChainTableId::standard) continue;
      capacity_bytes += Sum{table.bytes} * status_.replicas;
      used_bytes += Sum{table.bytes} * status_.replicas;
    }
    status_.capacity_bytes = per_replica(capacity_bytes, status_.replicas);
    status_.used_bytes = per_replica(used_bytes, status_.replicas);
  }

  uint64_t extra_table_bytes(const Disk& disk) const {
    uint64_t bytes = 0;
    for (const wire::ChainUsage& usage : disk.report.chains) {
      const auto chain = state_.chains.find(usage.chain());
      if (chain == state_.chains.end()) continue;
      if (chain->second.record.chain_table != ChainTableId::standard) bytes += usage.used_bytes();
    }
    return bytes;
  }

  void add_counters() {
    for (const auto& [name, value] : totals_) {
      auto& counter = *status_.counters.emplace_back(std::make_unique<wire::CounterT>());
      counter.name = name;
      counter.value = value;
    }
  }

  const State& state_;
  const Outlook& outlook_;
  wire::StatusReplyT status_;
  wire::RecoveryT recovery_;
  Sum free_bytes_ = 0;
  // To make the degraded chains whole.
  size_t needed_nodes_ = 0;
  // The chains whose one complete replica is on that node, and does not work.
  std::map<NodeId, uint32_t> only_copies_;
  std::map<std::string, uint64_t> totals_{{"meta_requests", 0}};
};

}  // namespace

wire::StatusReplyT describe(const State& state, const Outlook& outlook,
                            const std::vector<wire::CounterT>& meta_counters) {
  return Describer(state, outlook).run(meta_counters);
}

std::string count_of(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace spate::cluster
