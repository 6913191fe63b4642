// The simulated servers: a manager and storage nodes, which run the production code.
#pragma once

#include <deque>

#include "chain/node_agent.h"
#include "chain/node_service.h"
#include "cluster/manager.h"
#include "sim/network.h"
#include "sim/store.h"
#include "support/memory_disk.h"
#include "support/memory_index.h"
#include "support/memory_journal.h"

namespace spate::sim {

inline constexpr const char* manager_address = "manager:1";

enum class Stop { crash, power_loss };

bool is_in_sync(const wire::ChainMember& member);

struct Drive {
  static constexpr uint64_t roomy_bytes = 1 * gib;

  Drive(World& world, Process& process);

  const DiskId id;
  ClusterId label{};
  testing::MemoryDisk disk;
  testing::MemoryIndex index;
  testing::MemoryJournal journal;
  const size_t small_change_bytes;
  uint64_t capacity_bytes = roomy_bytes;  // From the next start on.

  // Null while the node is down.
  std::unique_ptr<chunk::ChunkStore> store;
  std::unique_ptr<io::Network> network;
  std::unique_ptr<chain::DiskService> service;
};

class Node {
 public:
  Node(World& world, Network& network, std::string name, size_t disks);

  Process process;
  std::vector<std::unique_ptr<Drive>> drives;
  bool lost = false;  // It never starts again.
  bool draining = false;

  bool is_running() const { return agent_ != nullptr; }
  // Each does nothing if there is nothing to do.
  void start();
  void stop(Stop how);

 private:
  chain::NodeAgent::Disk open(Drive& drive, std::string path);

  World& world_;
  Network& network_;
  const std::string rack_;
  chain::DiskOptions options_;
  std::unique_ptr<io::Network> agent_network_;
  std::unique_ptr<chain::NodeAgent> agent_;
};

class Cluster {
 public:
  // Draws its shape and settings, and starts.
  Cluster(World& world, Network& network);

  const uint32_t replicas;
  Store store;
  Process manager_process;
  std::deque<Node> nodes;
  // Runs as soon as the manager has published a new routing.
  std::function<void()> on_routing;

  void start_manager();
  void stop_manager(Stop how);
  void add_node();

  // The last that the manager has published.
  const cluster::Routing& routing() const { return *routing_; }
  // Null for a disk that has been lost or replaced.
  Node* node_of(DiskId disk);
  Drive* drive(DiskId disk);
  // Whether each chain has its full number of in-sync members, on disks that still exist.
  bool is_fully_replicated();

  // An operator's request, which bypasses the network. `done` never runs if the manager crashes.
  template <class Request>
  void ask(const Request& request, Callback<wire::ReplyTo<Request>> done) {
    if (!manager_) return done(fail(ENOTCONN, "the manager is down"));
    manager_->handle({wire::Procedure<Request>::method, wire::encode(request)},
                     io::decoding(std::move(done)));
  }

 private:
  void observe_routing();
  void observe_change(const wire::ChainT& before, const wire::ChainT& after);

  World& world_;
  Network& network_;
  const size_t disks_per_node_;
  cluster::Manager::Options options_;
  std::unique_ptr<cluster::Manager> manager_;
  cluster::RoutingPtr routing_ = std::make_shared<cluster::Routing>();
};

}  // namespace spate::sim
