#include "cluster/status.h"

#include <fmt/core.h>

#include <algorithm>

#include "cluster/chain_update.h"

namespace spate::cluster {
namespace {

using enum wire::ReplicaState;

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
    status_.min_replicas = state_.cluster.min_replicas;
    status_.chains = static_cast<uint32_t>(state_.chains.size());
    for (const auto& [id, node] : state_.nodes) {
      const bool is_meta = node.record.role == wire::Role::meta;
      show_node(node, is_meta ? meta_counters : node.counters);
      if (!is_meta) judge_node(node);
    }
    for (const auto& [id, record] : state_.removed) {
      status_.removed.push_back(std::make_unique<wire::NodeStatusT>(describe(record)));
    }
    for (const auto& [id, chain] : state_.chains) judge_chain(chain);
    add_totals();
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
    for (const auto& report : shown.disks) {
      const Disk& disk = state_.disks.at(report->id);
      if (disk.present) {
        *report = disk.report;
      } else if (node.liveness == Liveness::up) {
        report->fault = "missing";
      }
    }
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
      add_failure(chains, node.name() + (node.liveness == Liveness::down
                                             ? " is down"
                                             : " has not been heard from since the meta server "
                                               "started"));
      return;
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

  void judge_chain(const Chain& chain) {
    const auto& members = chain.record.members;
    const auto works = [this](const auto& member) {
      return state_.disks.at(member.disk()).works();
    };
    const uint32_t copies = count_nodes(
        members, [&](const auto& member) { return is_in_sync(member) && works(member); });
    const bool degraded = copies < state_.cluster.replicas;
    if (degraded) {
      const bool is_held_up = std::ranges::any_of(
          members, [&](const auto& member) { return member.state() != offline && !works(member); });
      ++recovery_.degraded_chains;
      if (is_held_up || copies < state_.cluster.min_replicas) ++recovery_.unwritable_chains;
      if (copies == 0) ++recovery_.unavailable_chains;
    }

    const auto draining =
        static_cast<uint32_t>(std::ranges::count_if(members, [&](const auto& member) {
          return member.state() == serving && !state_.nodes.at(member.node()).is_active();
        }));
    if (!degraded && draining == 0 && state_.is_settled(chain)) return;
    ++recovery_.chains_left;
    recovery_.rebalancing |= !degraded;
    uint32_t copies_left = state_.cluster.replicas - std::min(copies, state_.cluster.replicas);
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

    const bool lacks_replicas = status_.chains == 0 || recovery_.degraded_chains > 0;
    if (lacks_replicas && outlook_.usable_nodes < outlook_.needed_nodes) {
      status_.problems.push_back(fmt::format("too few storage nodes are up: {} of the {} needed",
                                             outlook_.usable_nodes, outlook_.needed_nodes));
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

  void add_totals() {
    // A disk may be given a capacity so large that a sum of them overflows.
    __uint128_t capacity_bytes = 0;
    for (const auto& [id, disk] : state_.disks) {
      if (disk.chains == 0 || !disk.present) continue;
      capacity_bytes += disk.report.capacity_bytes;
      status_.used_bytes += disk.report.used_bytes;
    }
    status_.capacity_bytes =
        static_cast<uint64_t>(std::min<__uint128_t>(capacity_bytes / status_.replicas, UINT64_MAX));
    status_.used_bytes /= status_.replicas;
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
