#include "sim/cluster.h"

#include "chunk/block_store.h"
#include "sim/verdict.h"

namespace spate::sim {
namespace {

using State = wire::ReplicaState;

template <class T>
T expect(Result<T> result, std::string_view subject) {
  if (!result) fail_seed(fmt::format("{}: {}", subject, result.error().message));
  return *std::move(result);
}

const wire::ChainMember* find_member(const wire::ChainT& chain, DiskId disk) {
  const auto found = std::ranges::find(chain.members, disk, &wire::ChainMember::disk);
  return found != chain.members.end() ? &*found : nullptr;
}

}  // namespace

bool is_in_sync(const wire::ChainMember& member) {
  return member.state() == State::serving || member.state() == State::leaving;
}

Drive::Drive(World& world, Process& process)
    : id(DiskId{world.draw() | 1}),
      disk(process, world.draw()),
      index(process, world.draw()),
      // The smallest is often full, and some groups of changes do not fit in it at all.
      journal(process, world.draw(), world.one_of<size_t>({24 * kib, 128 * kib})),
      small_change_bytes(world.one_of<size_t>({0, 8 * kib, 128 * kib})) {
  journal.max_delay = world.one_of<Duration>({100us, 1ms, 10ms});
  disk.max_delay = world.one_of<Duration>({100us, 1ms, 10ms});
  index.max_delay = world.one_of<Duration>({100us, 1ms, 10ms});
}

Node::Node(World& world, Network& network, std::string name, size_t disks)
    : process(world, std::move(name)),
      world_(world),
      network_(network),
      rack_(world.percent(20) ? "east" : "") {
  // A slow resync leaves time for faults to strike it.
  options_.resync_bytes_per_s = world.one_of<uint64_t>({64 * kib, 200 * mib});
  options_.scrub_interval = world.between(5s, 20s);
  while (drives.size() < disks) drives.push_back(std::make_unique<Drive>(world, process));
}

chain::NodeAgent::Disk Node::open(Drive& drive, std::string path) {
  drive.store = expect(chunk::open_block_store(process, drive.disk, drive.index, drive.journal,
                                               {.capacity_bytes = drive.capacity_bytes,
                                                .small_change_bytes = drive.small_change_bytes}),
                       "a disk does not open");
  drive.network = network_.connect(process);
  drive.service = std::make_unique<chain::DiskService>(
      drive.id, *drive.store, process, *drive.network,
      expect(drive.store->pending_keys(), "a disk does not open"), options_);
  return {.status =
              [&drive, path = std::move(path)] {
                chain::DiskStatus status = drive.service->status();
                status.report.cluster = drive.label;
                status.report.path = path;
                return status;
              },
          .join = [&drive](ClusterId cluster) -> Result<> {
            drive.label = cluster;
            return {};
          },
          .renew =
              [this, &drive](cluster::RoutingPtr routing, TimePoint lease_end) {
                process.post([&drive, routing = std::move(routing), lease_end] {
                  drive.service->renew(routing, lease_end);
                });
              }};
}

void Node::start() {
  if (is_running() || lost) return;
  world_.trace("{} starts", process.name());
  std::vector<chain::NodeAgent::Disk> agent_disks;
  std::unordered_map<DiskId, chain::NodeService::Disk> served_disks;
  for (const std::unique_ptr<Drive>& drive : drives) {
    agent_disks.push_back(open(*drive, fmt::format("/disk{}", agent_disks.size())));
    served_disks[drive->id] = {drive->service.get(), [](Task task) { task(); }};
  }
  network_.listen(process, std::bind_front(&chain::NodeService::handle,
                                           std::make_shared<chain::NodeService>(served_disks)));
  // As a supervisor would, start the process again if it exits.
  const auto on_refused = [this](const Error& error) {
    world_.trace("{} is refused: {}", process.name(), error.message);
    process.post([this] {
      stop(Stop::crash);
      world_.after(1s, [this] { start(); });
    });
  };
  agent_network_ = network_.connect(process);
  agent_ = std::make_unique<chain::NodeAgent>(
      process, *agent_network_,
      chain::NodeAgent::Options{
          {manager_address}, process.name(), process.life() + 1, rack_, on_refused},
      std::move(agent_disks));
}

void Node::stop(Stop how) {
  if (is_running()) {
    world_.trace("{} {}", process.name(), how == Stop::crash ? "crashes" : "loses power");
    for (const std::unique_ptr<Drive>& drive : drives) {
      for (const auto& [name, value] : drive->service->status().counters) world_.count(name, value);
    }
  }
  process.crash();
  network_.stop_listening(process, how == Stop::crash);
  agent_.reset();
  agent_network_.reset();
  for (const std::unique_ptr<Drive>& drive : drives) {
    drive->service.reset();
    drive->network.reset();
    drive->store.reset();
    how == Stop::crash ? drive->disk.crash() : drive->disk.cut_power();
    how == Stop::crash ? drive->journal.crash() : drive->journal.cut_power();
    drive->index.cut_power();
  }
}

Cluster::Cluster(World& world, Network& network)
    : replicas(world.one_of({2, 3, 3, 3, 3})),
      store(world),
      manager_process(world, manager_address),
      world_(world),
      network_(network),
      disks_per_node_(world.percent(10) ? 2 : 1) {
  options_.replicas = replicas;
  options_.min_replicas = world.one_of({1, 2, 2});
  options_.membership.expected_nodes = replicas + world.one_of({0, 0, 1, 1, 2});
  options_.membership.replace_after = world.one_of<Duration>({4s, 8s, 15s});
  options_.membership.address = manager_address;
  options_.counters = [] { return std::vector<wire::CounterT>(); };
  store.on_commit = [this] { world_.after(0s, [this] { observe_routing(); }); };
  world.trace("{} replicas, at least {}; replacement after {:g} s", replicas, options_.min_replicas,
              to_seconds(options_.membership.replace_after));
  start_manager();
  while (nodes.size() < options_.membership.expected_nodes) add_node();
}

void Cluster::add_node() {
  nodes.emplace_back(world_, network_, fmt::format("node{}:1", nodes.size() + 1), disks_per_node_)
      .start();
}

void Cluster::start_manager() {
  if (manager_) return;
  options_.membership.pid = manager_process.life() + 1;
  auto started = cluster::Manager::start(manager_process, store, options_);
  if (!started) {
    require(store.trouble_percent > 0, "the manager does not start: {}", started.error().message);
    manager_process.crash();
    return world_.after(500ms, [this] { start_manager(); });
  }
  world_.trace("the manager starts");
  manager_ = *std::move(started);
  network_.listen(manager_process, std::bind_front(&cluster::Manager::handle, manager_.get()));
  observe_routing();
}

void Cluster::stop_manager(Stop how) {
  world_.trace("the manager stops");
  observe_routing();
  manager_process.crash();
  network_.stop_listening(manager_process, how == Stop::crash);
  manager_.reset();
}

Node* Cluster::node_of(DiskId disk) {
  for (Node& node : nodes) {
    for (const std::unique_ptr<Drive>& drive : node.drives) {
      if (drive->id == disk && !node.lost) return &node;
    }
  }
  return nullptr;
}

Drive* Cluster::drive(DiskId disk) {
  Node* node = node_of(disk);
  return node != nullptr ? std::ranges::find(node->drives, disk, &Drive::id)->get() : nullptr;
}

bool Cluster::is_fully_replicated() {
  return std::ranges::all_of(routing_->message().chains, [&](const auto& chain) {
    return std::ranges::count_if(chain->members, [&](const wire::ChainMember& member) {
             return is_in_sync(member) && node_of(member.disk()) != nullptr;
           }) >= replicas;
  });
}

void Cluster::observe_routing() {
  if (!manager_ || manager_->routing() == routing_) return;
  const cluster::RoutingPtr before = std::exchange(routing_, manager_->routing());
  require(routing_->version() >= before->version(), "the routing's version went back");
  world_.note(raw(routing_->version()));
  for (const auto& chain : before->message().chains) {
    const wire::ChainT* now = routing_->chain(chain->id);
    require(now != nullptr, "chain {} has vanished", raw(chain->id));
    if (now->members != chain->members || now->version != chain->version) {
      observe_change(*chain, *now);
    }
  }
  if (on_routing) on_routing();
}

void Cluster::observe_change(const wire::ChainT& before, const wire::ChainT& after) {
  require(after.version > before.version, "chain {} changed without a higher version",
          raw(after.id));
  require(std::ranges::count(after.members, State::serving, &wire::ChainMember::state) > 0,
          "chain {} has no serving member", raw(after.id));
  std::string members;
  for (const wire::ChainMember& member : after.members) {
    const wire::ChainMember* old = find_member(before, member.disk());
    if (old == nullptr || old->state() != member.state()) {
      world_.count(fmt::format("members_made_{}", EnumNameReplicaState(member.state())));
    }
    if (!world_.tracing()) continue;
    members += fmt::format(" {}:{}", routing_->node(member.node())->address,
                           EnumNameReplicaState(member.state()));
  }
  world_.trace("chain {} version {}:{}", raw(after.id), raw(after.version), members);

  for (const wire::ChainMember& old : before.members) {
    if (find_member(after, old.disk()) != nullptr) continue;
    const Node* node = node_of(old.disk());
    if (node == nullptr) {
      world_.count("lost_members_replaced");
    } else if (is_in_sync(old)) {
      world_.count(node->draining ? "members_drained" : "members_rebalanced");
    }
  }
}

}  // namespace spate::sim
