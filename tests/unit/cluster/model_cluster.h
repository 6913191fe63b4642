// Membership among storage nodes that are only numbers: each disk holds so many bytes of each
// chain, a sync takes a few heartbeats, and a copy that is no longer listed is dropped gradually.
// Every routing is checked against the rules that hold at all times.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <set>

#include "cluster/membership.h"
#include "cluster/moves.h"
#include "cluster/routing.h"
#include "support/results.h"

namespace spate::cluster {

struct ModelDisk {
  uint64_t used_bytes() const {
    uint64_t sum = other_bytes;
    for (const auto& [chain, bytes] : chains) sum += bytes;
    return sum;
  }

  DiskId id{};
  std::string path;
  uint64_t capacity_bytes = 100 * gib;
  uint64_t other_bytes = 0;
  std::string fault;
  std::map<ChainId, uint64_t> chains;
};

struct ModelNode {
  NodeId id{};
  std::string address;
  std::string rack;
  uint32_t pid = 0;
  bool running = true;
  std::vector<ModelDisk> disks;
  RoutingPtr routing = std::make_shared<Routing>();
  int last_error = 0;
};

class ModelCluster : public ::testing::Test {
 protected:
  using enum wire::ReplicaState;
  static constexpr Duration replace_after = 1min;

  void found(size_t node_count, size_t disk_count = 1, uint32_t replicas = 3,
             uint32_t min_replicas = 0) {
    stored_.cluster.id = ClusterId{1};
    stored_.cluster.replicas = replicas;
    stored_.cluster.min_replicas = min_replicas;
    restart_manager();
    while (nodes.size() < node_count) add_node(disk_count);
    settle();
  }

  void restart_manager() {
    Records records{.cluster = stored_.cluster, .caches = stored_.caches};
    for (const auto& [id, node] : stored_.nodes) records.nodes.push_back(node);
    for (const auto& [id, chain] : stored_.chains) records.chains.push_back(chain);
    membership.emplace(std::move(records), Membership::Options{.replace_after = replace_after},
                       now);
    publish();
  }

  ModelDisk make_disk(std::string path) {
    return {.id = DiskId{++serial_}, .path = std::move(path)};
  }

  ModelNode& add_node(size_t disk_count = 1) {
    ModelNode node{.address = fmt::format("host{}:1", nodes.size()), .pid = ++serial_};
    for (size_t i = 0; i < disk_count; ++i) node.disks.push_back(make_disk(fmt::format("/d{}", i)));
    return nodes.emplace_back(std::move(node));
  }

  // Adds to every chain of the table, by amounts that differ by up to a third.
  void write(uint64_t bytes, ChainTableId table = ChainTableId::standard) {
    for (const ChainId chain : routing->table(table)->chains) {
      sizes[chain] += bytes / 6 * (5 + raw(chain) * 7 % 3);
    }
  }

  wire::HeartbeatRequestT report(ModelNode& node) {
    wire::HeartbeatRequestT request;
    request.address = node.address;
    request.pid = node.pid;
    request.rack = node.rack;
    request.known = node.routing->version();
    for (ModelDisk& disk : node.disks) {
      auto& shown = *request.disks.emplace_back(std::make_unique<wire::DiskReportT>());
      for (const auto& chain : node.routing->message().chains) work_on(*chain, disk, shown);
      shown.id = disk.id;
      shown.path = disk.path;
      shown.fault = disk.fault;
      shown.capacity_bytes = disk.capacity_bytes;
      shown.used_bytes = disk.used_bytes();
      for (const auto& [chain, bytes] : disk.chains) shown.chains.emplace_back(bytes, chain);
    }
    return request;
  }

  // One heartbeat interval.
  void step() {
    for (ModelNode& node : nodes) {
      if (!node.running) continue;
      const Result<NodeId> id = membership->heartbeat(report(node), now);
      publish();
      node.last_error = id ? 0 : id.error().code;
      if (id) std::tie(node.id, node.routing) = std::tie(*id, routing);
    }
    now.steady += wire::heartbeat_interval;
    membership->tick(now);
    publish();
  }

  void run(Duration duration) {
    for (const TimePoint end = now.steady + duration; now.steady < end;) step();
  }

  // Until it is healthy and nothing moves.
  void settle(Duration limit = replace_after - 10s) {
    const TimePoint end = now.steady + limit;
    run(wire::failure_timeout + 1s);
    while (!status().healthy || status().recovery->rebalancing) {
      ASSERT_LT(now.steady, end) << ::testing::PrintToString(status().problems);
      step();
    }
    run(1s);
  }

  Result<> ask(wire::NodeAction action, const ModelNode& node, bool force = false) {
    wire::NodeRequestT request;
    request.node = node.id;
    request.action = action;
    request.force = force;
    SPATE_TRY(membership->change_node(request, now));
    publish();
    return {};
  }

  Result<ChainTableId> ask_for_table(uint32_t replicas) {
    const ChainTableId table = SPATE_TRY(membership->provide_table(replicas, now));
    publish();
    return table;
  }

  void kill(size_t position) {
    nodes[position].running = false;
    run(wire::failure_timeout);
  }

  wire::StatusReplyT status() const { return membership->status({}); }

  size_t members(const ModelNode& node, wire::ReplicaState state) const {
    size_t count = 0;
    for (const auto& chain : routing->message().chains) {
      for (const auto& member : chain->members) {
        count += member.node() == node.id && member.state() == state ? 1 : 0;
      }
    }
    return count;
  }

  Moment now{.steady = TimePoint(1h)};
  std::optional<Membership> membership;
  RoutingPtr routing = std::make_shared<Routing>();
  std::vector<ModelNode> nodes;
  std::map<ChainId, uint64_t> sizes;
  bool syncs_stall = false;
  size_t syncs_begun = 0;

 private:
  void work_on(const wire::ChainT& chain, ModelDisk& disk, wire::DiskReportT& shown) {
    const auto member = std::ranges::find(chain.members, disk.id, &wire::ChainMember::disk);
    if (member == chain.members.end()) {
      const auto copy = disk.chains.find(chain.id);
      if (copy == disk.chains.end()) return;
      copy->second /= 4;
      if (copy->second < mib) disk.chains.erase(copy);
      return;
    }
    if (member->state() == offline || !disk.fault.empty()) return;
    if (member->state() != syncing || !syncs_stall) disk.chains[chain.id] = sizes[chain.id];
    if (member + 1 != chain.members.end() && member[1].state() == syncing) {
      const bool done = !syncs_stall && ++sync_beats_[chain.version] >= 2;
      shown.resyncs.emplace_back(chain.version, 0, chain.id, done);
    }
  }

  void publish() {
    membership->take_news();
    const std::optional<Records> unsaved = membership->unsaved();
    if (!unsaved) return;
    stored_.cluster = unsaved->cluster;
    if (unsaved->caches) stored_.caches = unsaved->caches;
    for (const NodeId id : unsaved->forgotten_nodes) stored_.nodes.erase(id);
    for (const auto& node : unsaved->nodes) stored_.nodes[node.id] = node;
    for (const auto& chain : unsaved->chains) {
      EXPECT_GT(chain.version, stored_.chains[chain.id].version);
      check(chain);
      stored_.chains[chain.id] = chain;
    }
    membership->mark_saved();
    routing = std::make_shared<Routing>(membership->routing());
    check_syncs();
  }

  void check(const wire::ChainRecordT& chain) {
    EXPECT_TRUE(chain.members.empty() || serving_nodes(chain) > 0);
    EXPECT_TRUE(std::ranges::is_partitioned(chain.members, is_in_sync));
    EXPECT_LE(std::ssize(chain.members) -
                  std::ranges::count(chain.members, offline, &wire::ChainMember::state),
              make_table(stored_.cluster, chain.chain_table).replicas + 1);
    syncs_begun += find_member(chain, syncing) != nullptr ? 1 : 0;
  }

  void check_syncs() {
    std::map<DiskId, uint32_t> received;
    for (const auto& [id, chain] : stored_.chains) {
      const wire::ChainMember* target = find_member(chain, syncing);
      if (target == nullptr || sizes[id] < 100 * mib) continue;
      EXPECT_LE(++received[target->disk()], max_syncs_per_disk);
    }
  }

  struct {
    wire::ClusterRecordT cluster;
    std::map<NodeId, wire::NodeRecordT> nodes;
    std::map<ChainId, wire::ChainRecordT> chains;
    std::optional<wire::CacheCatalogT> caches;
  } stored_;
  std::map<ChainVersion, int> sync_beats_;
  uint32_t serial_ = 0;
};

}  // namespace spate::cluster
