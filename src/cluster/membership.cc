#include "cluster/membership.h"

#include <algorithm>
#include <cerrno>

#include "base/check.h"
#include "io/address.h"

namespace spate::cluster {
namespace {

constexpr size_t max_address_bytes = 300;
constexpr size_t max_counters = 256;
constexpr size_t max_counter_name_bytes = 128;
constexpr size_t max_report_text_bytes = 8 * kib;
constexpr size_t stored_path_bytes = 512;

Result<> check_address(const std::string& text) {
  if (text.size() > max_address_bytes) {
    return fail(EINVAL, "a node's address cannot be {} bytes long", text.size());
  }
  const Result<io::Address> address = io::parse_address(text);
  if (!address) return fail(EINVAL, "a node's address is malformed: {}", address.error().message);
  if (address->port == 0 || address->is_wildcard()) {
    return fail(EINVAL, "others cannot connect to a node at {}; check its --advertise", text);
  }
  return {};
}

Result<> check_report(const wire::HeartbeatRequestT& request, ClusterId cluster) {
  SPATE_TRY(check_address(request.address));
  if (request.disks.empty() || request.disks.size() > max_disks_per_node) {
    return fail(EINVAL, "a node has 1 to {} disks, not {}", max_disks_per_node,
                request.disks.size());
  }
  const auto is_long = [](const auto& counter) {
    return counter->name.size() > max_counter_name_bytes;
  };
  if (request.counters.size() > max_counters || std::ranges::any_of(request.counters, is_long)) {
    return fail(EINVAL, "a node has at most {} counters, with names of at most {} bytes",
                max_counters, max_counter_name_bytes);
  }
  std::unordered_map<DiskId, std::string_view> paths;
  for (const auto& disk : request.disks) {
    if (disk->path.size() + disk->fault.size() > max_report_text_bytes) {
      return fail(EINVAL, "a disk's path and fault cannot pass {} bytes", max_report_text_bytes);
    }
    if (disk->id == DiskId::none) return fail(EINVAL, "disk {} has no id", disk->path);
    if (disk->cluster != ClusterId::none && disk->cluster != cluster) {
      return fail(EXDEV, "disk {} belongs to another cluster ({:016x}, and this is {:016x})",
                  disk->path, raw(disk->cluster), raw(cluster));
    }
    const auto [first, is_new] = paths.emplace(disk->id, disk->path);
    if (!is_new) {
      return fail(EINVAL, "disks {} and {} have the same id; is one a copy of the other?",
                  first->second, disk->path);
    }
  }
  return {};
}

}  // namespace

const wire::DiskReportT* Membership::Node::reported(DiskId disk) const {
  const auto found = std::ranges::find(report.disks, disk, &wire::DiskReportT::id);
  return found == report.disks.end() ? nullptr : found->get();
}

Membership::Membership(Records records, const Options& options, Moment now)
    : cluster_(records.cluster),
      chains_(std::move(records.chains)),
      awaited_nodes_(options.expected_nodes),
      last_arrival_(now.steady),
      last_tick_(now.steady),
      saved_version_(cluster_.routing_version),
      saved_chains_(chains_.size()) {
  for (wire::NodeRecordT& record : records.nodes) {
    for (const auto& disk : record.disks) disks_[disk->id].node = record.id;
    nodes_.push_back({.record = std::move(record), .last_heard = now.steady});
  }
  for (const wire::ChainRecordT& chain : chains_) {
    for (const wire::ChainMember& member : chain.members) ++disks_.at(member.disk()).chains;
  }

  // The meta server was the first to join.
  Node& self = nodes_.empty() ? add_node(wire::Role::meta) : nodes_.front();
  self.record.address = options.address;
  self.record.pid = options.pid;
  self.liveness = Liveness::up;
  unsaved_nodes_.insert(self.record.id);
  advance_version(now);
}

Result<NodeId> Membership::heartbeat(wire::HeartbeatRequestT request, Moment now) {
  SPATE_TRY(check_report(request, cluster_.id));
  Node* known = SPATE_TRY(identify(request));
  SPATE_TRY(check_room(known, request));
  if (known != nullptr) SPATE_TRY(check_rivalry(*known, request, now.steady));

  Node& node = known != nullptr ? *known : add_node(wire::Role::storage);
  const bool arrives = node.liveness != Liveness::up || node.record.address != request.address ||
                       node.record.pid != request.pid;
  update_record(node, request, now);
  if (node.liveness == Liveness::down) advance_version(now);
  node.liveness = Liveness::up;
  node.last_heard = now.steady;
  node.report = std::move(request);
  if (arrives) {
    last_arrival_ = now.steady;
    news_.push_back(fmt::format("node {} is up at {}", raw(node.record.id), node.record.address));
    form_chains(now);
  }
  return node.record.id;
}

void Membership::tick(Moment now) {
  // While the manager itself stood still, heartbeats waited unread. That is not the nodes' silence.
  const Duration gap = now.steady - std::exchange(last_tick_, now.steady);
  const Duration stall = gap > 2 * wire::heartbeat_interval ? gap : 0s;
  for (Node& node : nodes_) {
    if (node.record.role != wire::Role::storage || node.liveness == Liveness::down) continue;
    node.last_heard = std::min(node.last_heard + stall, now.steady);
    if (now.steady - node.last_heard < down_after) continue;
    node.liveness = Liveness::down;
    advance_version(now);
    news_.push_back(fmt::format("node {} at {} is down", raw(node.record.id), node.record.address));
  }
  form_chains(now);
}

std::optional<Records> Membership::unsaved() const {
  // Every change advances the version.
  if (cluster_.routing_version == saved_version_) return std::nullopt;
  Records records{.cluster = cluster_};
  for (const NodeId id : unsaved_nodes_) records.nodes.push_back(nodes_[raw(id) - 1].record);
  records.chains.assign(chains_.begin() + static_cast<ptrdiff_t>(saved_chains_), chains_.end());
  return records;
}

void Membership::mark_saved() {
  saved_version_ = cluster_.routing_version;
  unsaved_nodes_.clear();
  saved_chains_ = chains_.size();
}

wire::RoutingT Membership::routing() const {
  SPATE_CHECK(cluster_.routing_version == saved_version_);
  wire::RoutingT routing;
  routing.cluster = cluster_.id;
  routing.version = cluster_.routing_version;
  for (const Node& node : nodes_) {
    if (node.record.role != wire::Role::storage) continue;
    auto& route = *routing.nodes.emplace_back(std::make_unique<wire::NodeRouteT>());
    route.id = node.record.id;
    route.address = node.record.address;
    route.state = node.liveness == Liveness::down ? wire::NodeState::down : wire::NodeState::up;
  }
  auto& table = *routing.tables.emplace_back(std::make_unique<wire::ChainTableT>());
  table.id = ChainTableId::standard;
  table.replicas = cluster_.replicas;
  for (const wire::ChainRecordT& record : chains_) {
    auto& chain = *routing.chains.emplace_back(std::make_unique<wire::ChainT>());
    chain.id = record.id;
    chain.version = record.version;
    chain.members = record.members;
    table.chains.push_back(record.id);
  }
  return routing;
}

Membership::Node& Membership::add_node(wire::Role role) {
  Node& node = nodes_.emplace_back();
  node.record.id = static_cast<NodeId>(nodes_.size());
  node.record.role = role;
  return node;
}

Result<Membership::Node*> Membership::identify(const wire::HeartbeatRequestT& request) {
  Node* node = nullptr;
  std::string_view first_path;
  for (const auto& disk : request.disks) {
    const auto found = disks_.find(disk->id);
    if (found == disks_.end()) continue;
    if (node == nullptr) {
      node = &nodes_[raw(found->second.node) - 1];
      first_path = disk->path;
    } else if (node->record.id != found->second.node) {
      // Two replicas of one chain could then fail together.
      return fail(EINVAL, "disk {} is of node {} and disk {} of node {}; one node cannot have both",
                  first_path, raw(node->record.id), disk->path, raw(found->second.node));
    }
  }
  return node;
}

Result<> Membership::check_room(const Node* node, const wire::HeartbeatRequestT& request) const {
  const auto added = static_cast<size_t>(std::ranges::count_if(
      request.disks, [this](const auto& disk) { return !disks_.contains(disk->id); }));
  if (node != nullptr && node->record.disks.size() + added > max_disks_per_node) {
    return fail(EINVAL, "node {} would have had more than {} disks", raw(node->record.id),
                max_disks_per_node);
  }
  if (disks_.size() + added > max_disks || (node == nullptr && nodes_.size() >= max_nodes)) {
    return fail(EINVAL, "a cluster has at most {} nodes and {} disks", max_nodes, max_disks);
  }
  return {};
}

// A restarted node and a copy of its folders look alike at first. The process that holds the node
// keeps it while it is heard from, so that the copy never receives a write.
Result<> Membership::check_rivalry(Node& node, const wire::HeartbeatRequestT& request,
                                   TimePoint now) {
  const wire::NodeRecordT& holder = node.record;
  if (holder.address == request.address && holder.pid == request.pid) return {};
  if (node.liveness != Liveness::up || now - node.last_heard >= takeover_after) {
    node.rival.reset();
    return {};
  }
  if (!node.rival || node.rival->address != request.address || node.rival->pid != request.pid) {
    node.rival = Rival{request.address, request.pid, now};
  }
  if (node.last_heard - node.rival->since < takeover_after) {
    return fail(EAGAIN, "waiting to see whether node {} has stopped at {}", raw(holder.id),
                holder.address);
  }
  return fail(EINVAL,
              "node {} is running at {} (pid {}) with the same disks as the process at {}; "
              "is {} a copy of one of its folders?",
              raw(holder.id), holder.address, holder.pid, request.address,
              request.disks.front()->path);
}

void Membership::update_record(Node& node, const wire::HeartbeatRequestT& request, Moment now) {
  wire::NodeRecordT& record = node.record;
  bool changed = std::exchange(record.address, request.address) != request.address;
  changed |= std::exchange(record.pid, request.pid) != request.pid;
  for (const auto& report : request.disks) {
    if (disks_.try_emplace(report->id, Disk{.node = record.id}).second) {
      record.disks.emplace_back(std::make_unique<wire::DiskRecordT>())->id = report->id;
      changed = true;
    }
    wire::DiskRecordT& disk = **std::ranges::find(record.disks, report->id, &wire::DiskRecordT::id);
    const std::string path = report->path.substr(0, stored_path_bytes);
    changed |= std::exchange(disk.path, path) != path;
  }
  if (!changed) return;
  unsaved_nodes_.insert(record.id);
  advance_version(now);
}

void Membership::form_chains(Moment now) {
  const std::vector<PlacementNode> usable = usable_nodes();
  if (usable.size() < nodes_needed()) return;
  if (awaited_nodes_ != 0 && usable.size() >= awaited_nodes_) {
    awaited_nodes_ = 0;
  } else if (now.steady - last_arrival_ < quiet_period) {
    return;
  }
  if (std::ranges::none_of(usable, [this](const auto& node) { return lacks_chains(node); })) return;

  advance_version(now);
  std::vector<Members> placed = place_chains(usable, chains_, cluster_.replicas);
  for (Members& members : placed) {
    for (const wire::ChainMember& member : members) ++disks_.at(member.disk()).chains;
    wire::ChainRecordT& chain = chains_.emplace_back();
    chain.id = static_cast<ChainId>(chains_.size());
    chain.chain_table = ChainTableId::standard;
    chain.version = ChainVersion{raw(cluster_.routing_version)};
    chain.members = std::move(members);
  }
  news_.push_back(fmt::format("formed {} chains over {} nodes", placed.size(), usable.size()));
}

// Never below the wall clock, so that a store restored from a backup repeats no version.
void Membership::advance_version(Moment now) {
  const auto floor_us =
      static_cast<uint64_t>(std::max<int64_t>(unix_nanoseconds(now.wall), 0)) / 1000;
  cluster_.routing_version = RoutingVersion{std::max(raw(cluster_.routing_version) + 1, floor_us)};
}

std::vector<PlacementNode> Membership::usable_nodes() const {
  std::vector<PlacementNode> usable;
  for (const Node& node : nodes_) {
    if (node.liveness != Liveness::up) continue;
    PlacementNode candidate{.id = node.record.id};
    for (const auto& disk : node.report.disks) {
      if (disk->fault.empty()) candidate.disks.push_back(disk->id);
    }
    if (!candidate.disks.empty()) usable.push_back(std::move(candidate));
  }
  return usable;
}

size_t Membership::nodes_needed() const {
  return std::max(cluster_.replicas, chains_.empty() ? awaited_nodes_ : 0);
}

bool Membership::lacks_chains(const PlacementNode& node) const {
  return std::ranges::any_of(
      node.disks, [this](DiskId disk) { return disks_.at(disk).chains < chains_per_disk; });
}

}  // namespace spate::cluster
