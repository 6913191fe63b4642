// Everything that goes wrong, in a mix and at a pace that each seed draws for itself.
#pragma once

#include "sim/rot.h"
#include "sim/workload.h"

namespace spate::sim {

class Faults {
 public:
  Faults(World& world, Network& network, Cluster& cluster, std::deque<Client>& clients);

  // If a fault is due, it strikes within `spread`, most likely at a replica of the chunk.
  void aim_at(const wire::ChunkKey& key, Duration spread);
  // Ends every fault but the loss of disks and nodes, for good.
  void heal();

 private:
  using Fault = void (Faults::*)();

  void on_routing();
  void strike_within(Duration spread, const wire::ChunkKey& key);

  void make_noise();
  void partition();
  void isolate_node();
  void freeze_routing();
  void pause_node();
  void pause_manager();
  void crash_node();
  void crash_manager();
  void crash_client();
  void cut_all_power();
  void trouble_store();
  void fill_disk();
  void fail_disk();
  void destroy();
  void add_node();
  void drain_node();

  Node& pick_node();
  Process& pick_process();
  Stop pick_stop() { return world_.one_of({Stop::crash, Stop::power_loss}); }
  // Draws how long a fault lasts, on either side of a lease, and runs `end` then.
  Duration lasts(Task end = nullptr);
  void block(const Process& from, const Process& to, Duration duration);
  static void restore_disks(Node& node);

  bool may_reshape();
  void keep_enough_nodes();
  void destroy_when_safe(Duration give_up);
  void resume_when_missed(std::vector<DiskId> disks);
  void request_drain(Node& node);

  World& world_;
  Network& network_;
  Cluster& cluster_;
  std::deque<Client>& clients_;
  Rot rot_;
  std::vector<Fault> mix_;
  const Duration max_gap_;
  const unsigned rot_percent_;
  size_t reshapes_left_ = 2;

  wire::ChunkKey target_;
  ChainVersion target_version_{};
  Duration next_fault_{};
  Duration calm_from_{};  // When the last of the faults under way ends.
  bool held_back_ = false;
  bool healed_ = false;
};

}  // namespace spate::sim
