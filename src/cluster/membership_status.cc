// How Membership describes the cluster to an operator.
#include <algorithm>
#include <map>

#include "cluster/membership.h"

namespace spate::cluster {

void Membership::add_problems(const Node& node, std::vector<std::string>& problems) const {
  const std::string name = fmt::format("node {} at {}", raw(node.record.id), node.record.address);
  const auto has_chains = [this](const auto& disk) { return disks_.at(disk->id).chains > 0; };
  if (node.liveness != Liveness::up) {
    if (std::ranges::none_of(node.record.disks, has_chains)) return;
    problems.push_back(name + (node.liveness == Liveness::down
                                   ? " is down"
                                   : " has not been heard from since the meta server started"));
    return;
  }
  for (const auto& disk : node.record.disks) {
    const wire::DiskReportT* report = node.reported(disk->id);
    if (report == nullptr && has_chains(disk)) {
      problems.push_back(fmt::format("disk {} is missing from {}", disk->path, name));
    } else if (report != nullptr && !report->fault.empty()) {
      problems.push_back(
          fmt::format("disk {} of {} has failed: {}", report->path, name, report->fault));
    }
  }
  if (node.report.known != cluster_.routing_version) {
    problems.push_back(name + " does not have the latest routing yet");
  }
}

std::vector<std::string> Membership::problems() const {
  std::vector<std::string> problems;
  const std::vector<PlacementNode> usable = usable_nodes();
  if (usable.size() < nodes_needed()) {
    problems.push_back(fmt::format("too few storage nodes are up: {} of the {} needed",
                                   usable.size(), nodes_needed()));
  } else if (std::ranges::any_of(usable, [this](const auto& node) { return lacks_chains(node); })) {
    problems.emplace_back("chains are about to form on new disks");
  }
  for (const Node& node : nodes_) {
    if (node.record.role == wire::Role::storage) add_problems(node, problems);
  }
  return problems;
}

wire::StatusReplyT Membership::status(const std::vector<wire::CounterT>& meta_counters) const {
  wire::StatusReplyT status;
  status.cluster = cluster_.id;
  status.problems = problems();
  status.healthy = status.problems.empty();
  status.replicas = cluster_.replicas;
  status.chains = static_cast<uint32_t>(chains_.size());

  std::map<std::string, uint64_t> totals{{"meta_requests", 0}};
  // A disk may be given a capacity so large that a sum of them overflows.
  __uint128_t capacity_bytes = 0;
  for (const Node& node : nodes_) {
    auto& shown = *status.nodes.emplace_back(std::make_unique<wire::NodeStatusT>());
    shown.id = node.record.id;
    shown.role = node.record.role;
    shown.address = node.record.address;
    shown.state = node.liveness == Liveness::up ? wire::NodeState::up : wire::NodeState::down;
    shown.pid = node.record.pid;

    for (const auto& disk : node.record.disks) {
      auto& report = *shown.disks.emplace_back(std::make_unique<wire::DiskReportT>());
      if (const wire::DiskReportT* reported = node.reported(disk->id)) {
        report = *reported;
      } else {
        report.id = disk->id;
        report.path = disk->path;
        if (node.liveness == Liveness::up) report.fault = "missing";
      }
      if (disks_.at(disk->id).chains == 0) continue;
      capacity_bytes += report.capacity_bytes;
      status.used_bytes += report.used_bytes;
    }

    const auto show_counter = [&](const wire::CounterT& counter) {
      shown.counters.push_back(std::make_unique<wire::CounterT>(counter));
      totals[counter.name] += counter.value;
    };
    if (node.record.role == wire::Role::meta) std::ranges::for_each(meta_counters, show_counter);
    for (const auto& counter : node.report.counters) show_counter(*counter);
  }
  status.capacity_bytes =
      static_cast<uint64_t>(std::min<__uint128_t>(capacity_bytes / cluster_.replicas, UINT64_MAX));
  status.used_bytes /= cluster_.replicas;

  for (const auto& [name, value] : totals) {
    auto& counter = *status.counters.emplace_back(std::make_unique<wire::CounterT>());
    counter.name = name;
    counter.value = value;
  }
  return status;
}

}  // namespace spate::cluster
