// How Membership takes in the heartbeats of storage nodes and meta servers.
#include <algorithm>
#include <cerrno>

#include "cluster/membership.h"
#include "io/address.h"

namespace spate::cluster {
namespace {

constexpr size_t max_address_bytes = 300;
constexpr size_t max_counters = 256;
constexpr size_t max_counter_name_bytes = 128;
constexpr size_t max_report_text_bytes = 8 * kib;
constexpr size_t stored_path_bytes = 512;

// A disk is full from the first of these fractions of its capacity, until it is below the second.
constexpr double full_fraction = 0.95;
constexpr double roomy_fraction = 0.90;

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

using Counters = std::vector<std::unique_ptr<wire::CounterT>>;

Result<> check_counters(const Counters& counters) {
  const auto is_long = [](const auto& counter) {
    return counter->name.size() > max_counter_name_bytes;
  };
  if (counters.size() <= max_counters && std::ranges::none_of(counters, is_long)) return {};
  return fail(EINVAL, "a node has at most {} counters, with names of at most {} bytes",
              max_counters, max_counter_name_bytes);
}

void take_counters(Node& node, const Counters& counters) {
  node.counters.clear();
  for (const auto& counter : counters) node.counters.push_back(*counter);
}

Result<> check_transport(const wire::TransportReportT& report) {
  size_t bytes = report.provider.size() + report.problem.size();
  for (const std::string& device : report.devices) bytes += device.size() + 1;
  if (bytes <= 4 * max_report_text_bytes) return {};
  return fail(EINVAL, "a node's RDMA devices cannot take over {} bytes to describe",
              4 * max_report_text_bytes);
}

Result<> check_report(const wire::HeartbeatRequestT& request, ClusterId cluster) {
  SPATE_TRY(check_address(request.address));
  if (request.disks.empty() || request.disks.size() > max_disks_per_node) {
    return fail(EINVAL, "a node has 1 to {} disks, not {}", max_disks_per_node,
                request.disks.size());
  }
  SPATE_TRY(check_counters(request.counters));
  if (request.transport) SPATE_TRY(check_transport(*request.transport));
  if (request.rack.size() > max_rack_bytes) {
    return fail(EINVAL, "a rack's name has at most {} bytes", max_rack_bytes);
  }
  std::map<DiskId, std::string_view> paths;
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

// A restarted node and a copy of its folders look alike at first. The process that holds the node
// keeps it while it is heard from, so that the copy never receives a write.
Result<> check_rivalry(Node& node, const wire::HeartbeatRequestT& request, TimePoint now) {
  const wire::NodeRecordT& holder = node.record;
  if (holder.address == request.address && holder.pid == request.pid) return {};
  if (node.liveness != Liveness::up || now - node.last_heard >= doubt_after) {
    node.rival.reset();
    return {};
  }
  if (!node.rival || node.rival->address != request.address || node.rival->pid != request.pid) {
    node.rival = Node::Rival{request.address, request.pid, now};
  }
  if (node.last_heard - node.rival->since < doubt_after) {
    return fail(EAGAIN, "waiting to see whether node {} has stopped at {}", raw(holder.id),
                holder.address);
  }
  return fail(EINVAL,
              "node {} is running at {} (pid {}) with the same disks as the process at {}; "
              "is {} a copy of one of its folders?",
              raw(holder.id), holder.address, holder.pid, request.address,
              request.disks.front()->path);
}

// Of an address that check_address() has passed.
std::string_view host_of(std::string_view address) { return address.substr(0, address.rfind(':')); }

bool is_full(const wire::DiskReportT& report, bool was_full) {
  return static_cast<double>(report.used_bytes) >=
         (was_full ? roomy_fraction : full_fraction) * static_cast<double>(report.capacity_bytes);
}

}  // namespace

Result<NodeId> Membership::heartbeat(wire::HeartbeatRequestT request, Moment now) {
  SPATE_TRY(check_report(request, state_.cluster.id));
  // A routing that this manager never published says nothing about those that it did.
  if (request.known > saved_version_) request.known = RoutingVersion::none;
  Node* known = SPATE_TRY(identify(request));
  SPATE_TRY(check_room(known, request));
  if (known != nullptr) SPATE_TRY(check_rivalry(*known, request, now.steady));
  const bool same_process = known != nullptr && known->record.address == request.address &&
                            known->record.pid == request.pid;
  const bool arrives = !same_process || known->liveness != Liveness::up;
  if (arrives) SPATE_TRY(claim_address(known, request.address, now));

  Node& node = known != nullptr ? *known : add_node(wire::Role::storage);
  if (known == nullptr) node.joined = now.steady;
  // One that was overtaken on its way still earns its lease, but its reports are out of date.
  const bool overtaken = same_process && request.known < node.known;
  if (!overtaken) update_record(node, request, now);
  renew_leases(request, now);
  if (!overtaken) take_reports(node, std::move(request), now);

  if (node.liveness == Liveness::down) advance_version(now);
  node.liveness = Liveness::up;
  node.last_heard = now.steady;
  if (arrives) {
    last_arrival_ = now.steady;
    settling_ = !state_.chains.empty();
    if (state_.chains_on(node) > 0) needed_routing_ = state_.cluster.routing_version;
    news_.push_back(fmt::format("node {} is up at {}", raw(node.record.id), node.record.address));
    form_chains(now);
  }
  return node.record.id;
}

Result<> Membership::meta_heartbeat(const wire::MetaHeartbeatRequestT& request, Moment now) {
  SPATE_TRY(check_address(request.address));
  SPATE_TRY(check_counters(request.counters));
  Node* known = find_meta(request.address);
  if (!has_shared_store_ || (known != nullptr && known->record.id == state_.manager)) {
    return fail(EINVAL,
                "the meta server at {} cannot be told from the manager's; check its "
                "--store and --advertise",
                request.address);
  }
  const auto is_meta = [](const auto& entry) {
    return entry.second.record.role == wire::Role::meta;
  };
  if (known == nullptr && std::ranges::count_if(state_.nodes, is_meta) >= wire::max_meta_servers) {
    return fail(EINVAL,
                "a cluster has at most {} meta servers; 'spate node remove' forgets one "
                "that is down",
                wire::max_meta_servers);
  }

  Node& node = known != nullptr ? *known : add_node(wire::Role::meta);
  if (known == nullptr || node.record.pid != request.pid || node.liveness == Liveness::down) {
    node.record.address = request.address;
    node.record.pid = request.pid;
    mark_changed(node, now);
    news_.push_back(node.name() + " is up");
  }
  node.liveness = Liveness::up;
  node.last_heard = now.steady;
  node.transport = wire::TransportReportT{.requires_tls = request.requires_tls};
  take_counters(node, request.counters);
  return {};
}

Node* Membership::find_meta(const std::string& address) {
  for (auto& [id, node] : state_.nodes) {
    if (node.record.role == wire::Role::meta && node.record.address == address) return &node;
  }
  return nullptr;
}

// The one meta server of an embedded store keeps its id wherever it moves. Any others that the
// store knows of came with a restore.
void Membership::enrol_self(const Options& options, Moment now) {
  Node* self = has_shared_store_ ? find_meta(options.address) : nullptr;
  std::vector<NodeId> others;
  for (auto& [id, node] : state_.nodes) {
    if (has_shared_store_ || node.record.role != wire::Role::meta) continue;
    if (self != nullptr) others.push_back(id);
    if (self == nullptr) self = &node;
  }
  for (const NodeId id : others) forget_node(id, now);
  if (Node* last = find_meta(options.predecessor)) last->liveness = Liveness::down;
  if (self == nullptr) self = &add_node(wire::Role::meta);
  state_.manager = self->record.id;
  self->record.address = options.address;
  self->record.pid = options.pid;
  self->liveness = Liveness::up;
  mark_changed(*self, now);
}

Result<Node*> Membership::identify(const wire::HeartbeatRequestT& request) {
  Node* node = nullptr;
  std::string_view first_path;
  for (const auto& disk : request.disks) {
    if (const auto removed = removed_disks_.find(disk->id); removed != removed_disks_.end()) {
      return fail(EIDRM, "node {} was removed from the cluster; empty {} to use the disk again",
                  raw(removed->second), disk->path);
    }
    const auto found = state_.disks.find(disk->id);
    if (found == state_.disks.end()) continue;
    if (node == nullptr) {
      node = &state_.nodes.at(found->second.node);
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
      request.disks, [this](const auto& disk) { return !state_.disks.contains(disk->id); }));
  if (node != nullptr && node->record.disks.size() + added > max_disks_per_node) {
    return fail(EINVAL, "node {} would have had more than {} disks", raw(node->record.id),
                max_disks_per_node);
  }
  if (state_.disks.size() + added > max_disks ||
      (node == nullptr && state_.nodes.size() >= max_nodes)) {
    return fail(EINVAL, "a cluster has at most {} nodes and {} disks", max_nodes, max_disks);
  }
  return {};
}

// The routing never has two nodes up at one address, once either has been heard from.
Result<> Membership::claim_address(const Node* node, const std::string& address, Moment now) {
  for (auto& [id, other] : state_.nodes) {
    if (&other == node || other.record.role != wire::Role::storage ||
        other.liveness == Liveness::down || other.record.address != address) {
      continue;
    }
    if (other.liveness == Liveness::up && now.steady - other.last_heard < doubt_after) {
      return fail(EAGAIN, "waiting to see whether node {} has stopped at {}", raw(id), address);
    }
    mark_down(other, now);
  }
  return {};
}

void Membership::update_record(Node& node, const wire::HeartbeatRequestT& request, Moment now) {
  wire::NodeRecordT& record = node.record;
  bool changed = std::exchange(record.address, request.address) != request.address;
  changed |= std::exchange(record.pid, request.pid) != request.pid;
  changed |= std::exchange(record.rack, request.rack) != request.rack;
  for (const auto& report : request.disks) {
    const std::string path = report->path.substr(0, stored_path_bytes);
    if (!state_.disks.contains(report->id)) {
      supersede(node, path, now);
      state_.disks[report->id] = {.node = record.id, .silent_since = now.steady};
      record.disks.emplace_back(std::make_unique<wire::DiskRecordT>())->id = report->id;
      changed = true;
    }
    wire::DiskRecordT& disk = **std::ranges::find(record.disks, report->id, &wire::DiskRecordT::id);
    changed |= std::exchange(disk.path, path) != path;
    if (disk.superseded != RoutingVersion::none && request.known >= disk.superseded) {
      disk.superseded = RoutingVersion::none;
      changed = true;
    }
  }
  if (!changed) return;
  mark_changed(node, now);
  withheld_.insert(record.id);
}

// A new disk has appeared at `path` on the node's host. Any that was there may not be known to be
// dead yet, so it is marked all the same, and clears the mark if it outlives it.
void Membership::supersede(const Node& node, const std::string& path, Moment now) {
  for (auto& [id, other] : state_.nodes) {
    if (host_of(other.record.address) != host_of(node.record.address)) continue;
    for (const auto& disk : other.record.disks) {
      if (disk->path != path) continue;
      mark_changed(other, now);
      disk->superseded = state_.cluster.routing_version;
    }
  }
}

void Membership::renew_leases(const wire::HeartbeatRequestT& request, Moment now) {
  for (const auto& report : request.disks) {
    const auto found = state_.disks.find(report->id);
    if (found == state_.disks.end() || !report->fault.empty()) continue;
    Disk& disk = found->second;
    if (std::exchange(disk.failed, false)) {
      disk.back_since = now.steady;
      if (disk.chains > 0) advance_version(now);  // That may open them to new files.
    }
    disk.heard = true;
    disk.silent_since = now.steady;
    disk.known = std::max(disk.known, request.known);
  }
}

void Membership::take_reports(Node& node, wire::HeartbeatRequestT request, Moment now) {
  node.known = request.known;
  take_counters(node, request.counters);
  node.transport.reset();
  if (request.transport) node.transport = std::move(*request.transport);
  for (const auto& record : node.record.disks) state_.disks.at(record->id).present = false;
  for (const auto& report : request.disks) {
    Disk& disk = state_.disks.at(report->id);
    disk.present = true;
    disk.report = std::move(*report);
    if (!disk.report.fault.empty()) continue;
    if (const bool full = is_full(disk.report, disk.full); full != disk.full) {
      disk.full = full;
      advance_version(now);
      news_.push_back(fmt::format("disk {} of {} {}", disk.report.path, node.name(),
                                  full ? "is nearly full" : "has room again"));
    }
    for (const wire::ResyncReport& resync : disk.report.resyncs) {
      note_progress(disk.report.id, resync, now.steady);
    }
  }
}

void Membership::note_progress(DiskId source, const wire::ResyncReport& report, TimePoint now) {
  const auto found = state_.chains.find(report.chain());
  if (found == state_.chains.end() || found->second.is_lost()) return;
  Chain& chain = found->second;
  if (report.version() != chain.record.version || source != sync_source(chain.record).disk())
    return;
  chain.caught_up |= report.done();
  if (report.checked_bytes() > chain.checked_bytes) {
    chain.checked_bytes = report.checked_bytes();
    chain.last_progress = now;
  }
}

}  // namespace spate::cluster
