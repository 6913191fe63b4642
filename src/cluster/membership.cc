#include "cluster/membership.h"

#include <algorithm>

#include "base/check.h"
#include "cluster/status.h"

namespace spate::cluster {

Membership::Membership(Records records, const Options& options, Moment now)
    : state_{.cluster = records.cluster},
      replace_after_(options.replace_after),
      has_shared_store_(options.has_shared_store),
      awaited_nodes_(options.expected_nodes),
      last_arrival_(now.steady),
      last_tick_(now.steady),
      next_review_(now.steady),
      loaded_version_(records.cluster.routing_version),
      saved_version_(records.cluster.routing_version) {
  if (records.caches) state_.caches = *std::move(records.caches);
  NodeId& next_node = state_.cluster.next_node;
  next_node = std::max(next_node, NodeId{1});
  for (wire::NodeRecordT& record : records.nodes) {
    const NodeId id = record.id;
    next_node = std::max(next_node, NodeId{raw(id) + 1});
    if (record.duty == wire::NodeDuty::removed) {
      for (const auto& disk : record.disks) removed_disks_[disk->id] = id;
      state_.removed[id] = std::move(record);
      continue;
    }
    // The manager before this one may have given a lease just before it stopped.
    for (const auto& disk : record.disks) {
      state_.disks[disk->id] = {.node = id, .silent_since = now.steady};
    }
    state_.nodes[id] = {.record = std::move(record), .last_heard = now.steady};
  }
  state_.open_table(ChainTableId::standard);
  for (wire::ChainRecordT& record : records.chains) {
    for (const wire::ChainMember& member : record.members) ++state_.disks.at(member.disk()).chains;
    const ChainId id = record.id;
    Table& table = state_.open_table(record.chain_table);
    table.chains.push_back(id);
    table.lost_chains += record.members.empty() ? 1 : 0;
    state_.chains[id] = {.record = std::move(record), .last_progress = now.steady};
  }

  enrol_self(options, now);
  needed_routing_ = first_version_ = state_.cluster.routing_version;
}

void Membership::tick(Moment now) {
  // While the manager itself stood still, heartbeats waited unread. That is not the nodes' silence.
  const Duration gap = now.steady - std::exchange(last_tick_, now.steady);
  const Duration stall = gap > 2 * wire::heartbeat_interval ? gap : 0s;
  const auto silence = [&](TimePoint& since) {
    since = std::min(since + stall, now.steady);
    return now.steady - since;
  };
  for (auto& [id, node] : state_.nodes) {
    if (id == state_.manager || node.liveness == Liveness::down) continue;
    if (silence(node.last_heard) >= down_after) mark_down(node, now);
  }
  for (auto& [id, disk] : state_.disks) {
    if (disk.failed || silence(disk.silent_since) < wire::failure_timeout) continue;
    disk.failed = true;
    if (disk.chains > 0) advance_version(now);  // That may close them to new files.
    next_review_ = now.steady;                  // Writes are waiting.
  }
  // Each change to a chain builds on one that is saved.
  if (now.steady >= next_review_ && unsaved_chains_.empty()) review(now);
}

std::optional<Records> Membership::unsaved() const {
  // Every change advances the version.
  if (state_.cluster.routing_version == saved_version_) return std::nullopt;
  Records records{.cluster = state_.cluster};
  if (!is_rewriting_) records.changed_since = saved_version_;
  for (const NodeId id : unsaved_nodes_) {
    if (state_.nodes.contains(id)) {
      records.nodes.push_back(state_.nodes.at(id).record);
    } else if (state_.removed.contains(id)) {
      records.nodes.push_back(state_.removed.at(id));
    } else {
      records.forgotten_nodes.push_back(id);
    }
  }
  for (const ChainId id : unsaved_chains_) records.chains.push_back(state_.chains.at(id).record);
  if (unsaved_caches_) records.caches = state_.caches;
  return records;
}

void Membership::mark_saved() {
  saved_version_ = state_.cluster.routing_version;
  unsaved_nodes_.clear();
  unsaved_chains_.clear();
  unsaved_caches_ = false;
  withheld_.clear();
  is_rewriting_ = false;
}

void Membership::mark_all_unsaved() {
  for (uint32_t id = 1; id < raw(state_.cluster.next_node); ++id) unsaved_nodes_.insert(NodeId{id});
  for (const auto& [id, chain] : state_.chains) unsaved_chains_.insert(id);
  unsaved_caches_ = is_rewriting_ = true;
}

bool Membership::is_foreign(RoutingVersion version) const {
  return version > loaded_version_ && (version < first_version_ || version > saved_version_);
}

wire::RoutingT Membership::routing() const {
  SPATE_CHECK(state_.cluster.routing_version == saved_version_);
  wire::RoutingT routing;
  routing.cluster = state_.cluster.id;
  routing.version = saved_version_;
  for (const auto& [id, node] : state_.nodes) {
    if (node.record.role == wire::Role::meta) {
      if (!has_shared_store_ || node.liveness == Liveness::down) continue;
      routing.metas.insert(id == state_.manager ? routing.metas.begin() : routing.metas.end(),
                           std::make_unique<wire::MetaRouteT>(wire::MetaRouteT{
                               .address = node.record.address, .pid = node.record.pid}));
      continue;
    }
    auto& route = *routing.nodes.emplace_back(std::make_unique<wire::NodeRouteT>());
    route.id = id;
    route.address = node.record.address;
    route.state = node.liveness == Liveness::down ? wire::NodeState::down : wire::NodeState::up;
  }
  for (const auto& [id, known] : state_.tables) {
    auto& table = *routing.tables.emplace_back(std::make_unique<wire::ChainTableT>());
    table.id = id;
    table.replicas = known.replicas;
    table.min_replicas = known.min_replicas;
    table.chains = known.chains;
  }
  for (const auto& [id, known] : state_.chains) {
    auto& chain = *routing.chains.emplace_back(std::make_unique<wire::ChainT>());
    chain.id = id;
    chain.version = known.record.version;
    chain.members = known.record.members;
    chain.full = state_.is_closed(known);
  }
  if (state_.caches.placement != RoutingVersion::none) {
    routing.caches = std::make_unique<wire::CacheCatalogT>(state_.caches);
  }
  return routing;
}

wire::StatusReplyT Membership::status(const std::vector<wire::CounterT>& meta_counters) const {
  const std::vector<PlacementNode> usable = usable_nodes();
  const auto is_lacking = [&](const auto& entry) {
    return chains_lacking(entry.second, usable) > 0;
  };
  return describe(state_,
                  {.usable_nodes = usable.size(),
                   .needed_nodes = nodes_needed(state_.tables.at(ChainTableId::standard)),
                   .needed_routing = needed_routing_,
                   .forming = std::ranges::any_of(state_.tables, is_lacking),
                   .settling = settling_,
                   .stuck_chains = stuck_chains_},
                  meta_counters);
}

Node& Membership::add_node(wire::Role role) {
  const NodeId id = state_.cluster.next_node;
  state_.cluster.next_node = NodeId{raw(id) + 1};
  Node& node = state_.nodes[id];
  node.record.id = id;
  node.record.role = role;
  return node;
}

void Membership::mark_down(Node& node, Moment now) {
  node.liveness = Liveness::down;
  advance_version(now);
  news_.push_back(node.name() + " is down");
}

void Membership::mark_changed(const Node& node, Moment now) {
  unsaved_nodes_.insert(node.record.id);
  advance_version(now);
}

// Never below the wall clock, so that a store restored from a backup repeats no version.
void Membership::advance_version(Moment now) {
  const auto floor_us =
      static_cast<uint64_t>(std::max<int64_t>(unix_nanoseconds(now.wall), 0)) / 1000;
  RoutingVersion& version = state_.cluster.routing_version;
  version = RoutingVersion{std::max(raw(version) + 1, floor_us)};
}

}  // namespace spate::cluster
