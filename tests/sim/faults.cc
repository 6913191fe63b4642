#include "sim/faults.h"

namespace spate::sim {

Faults::Faults(World& world, Network& network, Cluster& cluster, std::deque<Client>& clients)
    : world_(world),
      network_(network),
      cluster_(cluster),
      clients_(clients),
      rot_(world, cluster),
      max_gap_(world.one_of<Duration>({3s, 6s, 12s})),
      rot_percent_(world.one_of({0, 5, 20})) {
  // Leaving kinds out lets the others meet more often.
  while (mix_.empty()) {
    for (const Fault fault :
         {&Faults::make_noise, &Faults::make_noise, &Faults::partition, &Faults::isolate_node,
          &Faults::freeze_routing, &Faults::pause_node, &Faults::pause_manager, &Faults::crash_node,
          &Faults::crash_node, &Faults::crash_manager, &Faults::crash_client,
          &Faults::cut_all_power, &Faults::trouble_store, &Faults::fill_disk, &Faults::fail_disk,
          &Faults::destroy, &Faults::add_node, &Faults::drain_node}) {
      if (world.percent(50)) mix_.insert(mix_.end(), 1 + world.below(3), fault);
    }
  }
  cluster.on_routing = [this] { on_routing(); };
}

// A chain is at its most fragile just after it has changed, so then the next fault may come early.
void Faults::on_routing() {
  rot_.spare_last_copies();
  const wire::ChainT* chain = cluster_.routing().chain(target_.chain());
  if (chain == nullptr || chain->version <= target_version_) return;
  target_version_ = chain->version;
  if (world_.percent(20)) strike_within(100ms, target_);
}

void Faults::aim_at(const wire::ChunkKey& key, Duration spread) {
  if (healed_ || held_back_) return;
  if (world_.percent(rot_percent_)) rot_.strike(key);
  if (world_.now() < next_fault_) return;
  next_fault_ = world_.now() + (world_.percent(25) ? 0s : world_.between(0s, max_gap_));
  strike_within(2 * spread, key);
}

void Faults::strike_within(Duration spread, const wire::ChunkKey& key) {
  world_.after(world_.between(0s, spread), [this, key] {
    if (healed_ || held_back_) return;
    target_ = key;
    target_version_ = cluster_.routing().chain(key.chain())->version;
    (this->*mix_[world_.below(mix_.size())])();
  });
}

void Faults::heal() {
  if (std::exchange(healed_, true)) return;
  world_.trace("all faults end");
  network_.set_noise({});
  network_.unblock_all();
  cluster_.store.trouble_percent = 0;
  cluster_.manager_process.resume();
  cluster_.start_manager();
  for (Node& node : cluster_.nodes) {
    restore_disks(node);
    node.process.resume();
    node.start();
  }
  for (Client& client : clients_) client.start();
}

Node& Faults::pick_node() {
  const auto& members = cluster_.routing().chain(target_.chain())->members;
  Node* node = cluster_.node_of(members[world_.below(members.size())].disk());
  while (node == nullptr || node->lost || world_.percent(20)) {
    node = &cluster_.nodes[world_.below(cluster_.nodes.size())];
  }
  return *node;
}

Process& Faults::pick_process() {
  if (world_.percent(20)) return cluster_.manager_process;
  if (world_.percent(20)) return clients_[world_.below(clients_.size())].process;
  return pick_node().process;
}

Duration Faults::lasts(Task end) {
  const Duration duration =
      world_.one_of({world_.between(1ms, 1s), world_.between(2s, 4s), world_.between(3s, 10s)});
  calm_from_ = std::max(calm_from_, world_.now() + duration);
  if (end) world_.after(duration, std::move(end));
  return duration;
}

void Faults::block(const Process& from, const Process& to, Duration duration) {
  world_.trace("{} cannot reach {} for {:.3f} s", from.name(), to.name(), to_seconds(duration));
  network_.block(from, to, duration, world_.percent(50));
}

void Faults::make_noise() {
  world_.trace("the network turns noisy");
  network_.set_noise({world_.one_of({0U, 0U, 1U, 5U}), world_.one_of({0U, 3U, 15U}),
                      world_.one_of({0U, 5U, 30U}), world_.one_of({0U, 5U, 30U}),
                      world_.one_of<Duration>({30ms, 500ms, 5s})});
  lasts([this] { network_.set_noise({}); });
}

void Faults::partition() {
  const Duration duration = lasts();
  for (size_t links = 1 + world_.below(4); links > 0; --links) {
    const Process& from = pick_process();
    block(from, pick_process(), duration);
  }
}

// Clients can still reach the node, and some of them do not hear that it has been dropped.
void Faults::isolate_node() {
  const Process& node = pick_node().process;
  const Process& manager = cluster_.manager_process;
  const Duration duration = lasts();
  world_.percent(70) ? block(node, manager, duration) : block(manager, node, duration);
  for (const Client& client : clients_) {
    if (world_.percent(40)) block(manager, client.process, duration);
  }
}

void Faults::freeze_routing() {
  const Duration duration = lasts();
  block(cluster_.manager_process, clients_[world_.below(clients_.size())].process, duration);
}

void Faults::pause_node() {
  Node& node = pick_node();
  if (!node.is_running()) return;
  world_.trace("{} pauses", node.process.name());
  node.process.pause();
  lasts([&node] { node.process.resume(); });
}

void Faults::pause_manager() {
  world_.trace("the manager pauses");
  cluster_.manager_process.pause();
  lasts([this] { cluster_.manager_process.resume(); });
}

void Faults::crash_node() {
  Node& node = pick_node();
  node.stop(pick_stop());
  lasts([&node] { node.start(); });
}

void Faults::crash_manager() {
  cluster_.stop_manager(pick_stop());
  lasts([this] { cluster_.start_manager(); });
}

void Faults::crash_client() {
  Client& client = clients_[world_.below(clients_.size())];
  client.crash();
  lasts([&client] { client.start(); });
}

void Faults::cut_all_power() {
  world_.count("total_power_losses");
  if (world_.percent(50)) crash_manager();
  for (Node& node : cluster_.nodes) {
    node.stop(Stop::power_loss);
    lasts([&node] { node.start(); });
  }
}

// Trouble matters only while the manager has something to save, so another fault comes with it.
void Faults::trouble_store() {
  world_.trace("the store has trouble");
  cluster_.store.trouble_percent = world_.one_of({30, 70, 100});
  lasts([this] { cluster_.store.trouble_percent = 0; });
  world_.percent(50) ? isolate_node() : crash_node();
}

// A capacity is set when a disk opens, so filling one takes a restart, as does restoring it.
void Faults::fill_disk() {
  Node& node = pick_node();
  world_.trace("the disks of {} fill up", node.process.name());
  node.stop(Stop::crash);
  for (const auto& drive : node.drives)
    drive->capacity_bytes = (1 + world_.below(12)) * block_bytes;
  node.start();
  lasts([&node] { restore_disks(node); });
}

void Faults::fail_disk() {
  Node& node = pick_node();
  Drive& drive = *node.drives[world_.below(node.drives.size())];
  world_.trace("a disk of {} fails", node.process.name());
  *world_.one_of({&drive.disk.fail_syncs, &drive.disk.fail_writes, &drive.index.fail_writes,
                  &drive.journal.fail_writes}) = true;
  lasts([&node] { restore_disks(node); });
}

void Faults::restore_disks(Node& node) {
  bool changed = false;
  for (const auto& drive : node.drives) {
    changed |= std::exchange(drive->capacity_bytes, Drive::roomy_bytes) != Drive::roomy_bytes;
    changed |= std::exchange(drive->disk.fail_syncs, false);
    changed |= std::exchange(drive->disk.fail_writes, false);
    changed |= std::exchange(drive->index.fail_writes, false);
    changed |= std::exchange(drive->journal.fail_writes, false);
  }
  if (!changed) return;
  node.stop(Stop::power_loss);
  node.start();
}

bool Faults::may_reshape() {
  if (reshapes_left_ == 0) return false;
  --reshapes_left_;
  return true;
}

void Faults::keep_enough_nodes() {
  const auto stays = [](const Node& node) { return !node.lost && !node.draining; };
  if (std::ranges::count_if(cluster_.nodes, stays) < cluster_.replicas) cluster_.add_node();
}

void Faults::add_node() {
  if (may_reshape()) cluster_.add_node();
}

void Faults::drain_node() {
  Node& node = pick_node();
  if (node.draining || !may_reshape()) return;
  world_.trace("{} is to be drained", node.process.name());
  node.draining = true;
  keep_enough_nodes();
  request_drain(node);
}

// Again and again: a request may be refused or lost in a crash, and a node whose only disk is
// replaced comes back under a new id.
void Faults::request_drain(Node& node) {
  world_.after(2s, [this, &node] { request_drain(node); });
  for (const auto& chain : cluster_.routing().message().chains) {
    for (const wire::ChainMember& member : chain->members) {
      if (cluster_.node_of(member.disk()) != &node) continue;
      wire::NodeRequestT request;
      request.node = member.node();
      request.action = wire::NodeAction::drain;
      return cluster_.ask(request, [](const auto&) {});
    }
  }
}

// A disk that vanishes while it is, or is about to become, the last in sync takes data with it. So
// other faults wait from before the loss until the manager has noticed it.
void Faults::destroy() {
  if (!may_reshape()) return;
  held_back_ = true;
  destroy_when_safe(world_.now() + 20s);
}

void Faults::destroy_when_safe(Duration give_up) {
  if (healed_ || world_.now() > give_up) {
    held_back_ = false;
    return;
  }
  if (world_.now() < calm_from_ + 2s || !cluster_.is_fully_replicated() || rot_.remains()) {
    return world_.after(250ms, [this, give_up] { destroy_when_safe(give_up); });
  }
  Node& node = pick_node();
  node.stop(Stop::power_loss);
  std::vector<DiskId> disks;
  if (world_.percent(50)) {
    world_.trace("{} is lost for good", node.process.name());
    for (const auto& drive : node.drives) disks.push_back(drive->id);
    node.lost = true;
    keep_enough_nodes();
  } else {
    world_.trace("{} gets an empty disk", node.process.name());
    std::unique_ptr<Drive>& drive = node.drives[world_.below(node.drives.size())];
    disks.push_back(drive->id);
    drive = std::make_unique<Drive>(world_, node.process);
    lasts([&node] { node.start(); });
  }
  resume_when_missed(std::move(disks));
}

void Faults::resume_when_missed(std::vector<DiskId> disks) {
  const auto is_counted_on = [&](const wire::ChainMember& member) {
    return is_in_sync(member) && std::ranges::count(disks, member.disk()) > 0;
  };
  held_back_ = std::ranges::any_of(cluster_.routing().message().chains, [&](const auto& chain) {
    return std::ranges::any_of(chain->members, is_counted_on);
  });
  if (held_back_) world_.after(250ms, [this, disks] { resume_when_missed(disks); });
}

}  // namespace spate::sim
