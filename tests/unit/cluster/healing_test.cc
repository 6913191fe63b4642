// Failures, replacement, departure and growth, each from the first sign to the end.
#include <gmock/gmock.h>

#include "unit/cluster/model_cluster.h"

namespace spate::cluster {
namespace {

using ::testing::Contains;
using testing::fails_with;
using ::testing::HasSubstr;
using testing::must;
using wire::NodeAction;

class Healing : public ModelCluster {
 protected:
  void found_with_data(size_t node_count, size_t disk_count = 1, uint32_t replicas = 3) {
    found(node_count, disk_count, replicas);
    write(gib);
    settle();
    syncs_begun = 0;
  }

  // How far the disk that is farthest from the mean fraction in use lies from it.
  double unevenness() const {
    std::vector<double> fractions;
    double sum = 0;
    for (const ModelNode& node : nodes) {
      for (const ModelDisk& disk : node.disks) {
        sum += fractions.emplace_back(static_cast<double>(disk.used_bytes()) /
                                      static_cast<double>(disk.capacity_bytes));
      }
    }
    const double mean = sum / static_cast<double>(fractions.size());
    return std::max(std::ranges::max(fractions) / mean - 1, 1 - std::ranges::min(fractions) / mean);
  }
};

TEST_F(Healing, ADeadNodeGoesOfflineOnlyAfterItsLeaseAndCatchesUpWhenItReturns) {
  found_with_data(3);
  nodes[0].running = false;
  run(wire::failure_timeout - 2 * wire::heartbeat_interval);
  EXPECT_EQ(members(nodes[0], serving), 24);
  step();
  EXPECT_EQ(members(nodes[0], offline), 24);
  EXPECT_EQ(status().recovery->degraded_chains, 24);
  EXPECT_EQ(status().recovery->unwritable_chains, 0);
  EXPECT_NEAR(static_cast<double>(status().recovery->bytes_left), 24.0 * gib, mib);
  nodes[0].running = true;
  settle();
  EXPECT_EQ(members(nodes[0], serving), 24);
  EXPECT_EQ(syncs_begun, 24);
}

TEST_F(Healing, APowerCutWithAStaggeredReturnDemotesNobody) {
  found_with_data(3);
  for (ModelNode& node : nodes) node.running = false;
  run(2 * replace_after);
  EXPECT_EQ(status().recovery->unavailable_chains, 24);
  for (ModelNode& node : nodes) {
    node.running = true;
    run(1s);
  }
  settle();
  EXPECT_EQ(syncs_begun, 0);
}

TEST_F(Healing, ANewManagerWaitsOutTheLeasesOfTheOldOne) {
  found_with_data(3);
  nodes[0].running = false;
  run(2s);
  restart_manager();
  run(wire::failure_timeout - wire::heartbeat_interval);
  EXPECT_EQ(members(nodes[0], serving), 24);
  step();
  EXPECT_EQ(members(nodes[0], offline), 24);
}

TEST_F(Healing, ADeadNodeIsReplacedAfterTheDelayAndLaterForgotten) {
  found_with_data(5);
  kill(0);
  run(replace_after - 5s);
  EXPECT_EQ(syncs_begun, 0);
  settle();
  EXPECT_EQ(members(nodes[0], offline), 0);
  EXPECT_THAT(status().notes, Contains(HasSubstr("is down")));
  now.steady += forget_after;
  run(1s);
  EXPECT_EQ(status().nodes.size(), 5);
}

TEST_F(Healing, AFailedDiskIsReplacedOnItsOwnNodeIfThereIsNoOther) {
  found_with_data(3, 2);
  nodes[0].disks[0].fault = "bad sector";
  run(replace_after);
  settle();
  EXPECT_EQ(members(nodes[0], serving), 48);
  EXPECT_THAT(status().notes, Contains(HasSubstr("bad sector")));
}

TEST_F(Healing, ASwappedDiskIsRebuiltAtOnceAndTheOldOneForgotten) {
  found_with_data(4, 2);
  nodes[0].disks[0] = make_disk("/d0");
  settle();
  EXPECT_EQ(status().nodes[1]->disks.size(), 2);
  EXPECT_EQ(status().chains, 64);
  EXPECT_LT(unevenness(), 0.1);
}

TEST_F(Healing, AWipedNodeSucceedsItselfAtTheSameAddress) {
  found_with_data(3);
  const NodeId old = nodes[1].id;
  nodes[1] = {.address = nodes[1].address, .pid = 99, .disks = {make_disk("/d0")}};
  while (nodes[1].id == NodeId::none) step();
  EXPECT_EQ(routing->node(old)->state, wire::NodeState::down);
  restart_manager();
  settle();
  EXPECT_EQ(routing->node(old), nullptr);
  EXPECT_EQ(status().chains, 24);
}

TEST_F(Healing, ANewNodeIsUsedAtOnceWhereThereIsNoOtherPlace) {
  found_with_data(3);
  kill(0);
  add_node();
  settle();
  EXPECT_EQ(members(nodes[3], serving), 24);
}

TEST_F(Healing, AReturningMemberGoesBeforeAWholeCopyIfWritesAreWaiting) {
  found(3);
  kill(0);
  kill(1);
  syncs_stall = true;
  add_node();
  run(2s);
  ASSERT_EQ(members(nodes[3], syncing), 24);
  nodes[1].running = true;
  run(1s);
  EXPECT_EQ(members(nodes[1], syncing), 24);
  syncs_stall = false;
  run(10s);
  EXPECT_EQ(status().recovery->unwritable_chains, 0);
}

TEST_F(Healing, AnOldHeartbeatChangesNothing) {
  found_with_data(3);
  kill(0);
  nodes[0].running = true;
  run(1s);
  std::vector<wire::HeartbeatRequestT> old;
  old.reserve(nodes.size());
  for (ModelNode& node : nodes) old.push_back(report(node));
  old[1].disks[0]->fault = "long since mended";
  settle();
  kill(0);
  syncs_stall = true;
  nodes[0].running = true;
  run(2s);
  const RoutingVersion before = routing->version();
  for (const auto& request : old) must(membership->heartbeat(request, now));
  EXPECT_THAT(status().problems, ::testing::Not(Contains(HasSubstr("mended"))));
  run(1s);
  EXPECT_EQ(routing->version(), before);
}

TEST_F(Healing, AFullDiskMarksItsChainsUntilItHasRealRoom) {
  found(3);
  const auto is_full_at = [this](uint64_t percent) {
    nodes[0].disks[0].other_bytes = percent * gib;
    step();
    return routing->chain(ChainId{1})->full;
  };
  EXPECT_FALSE(is_full_at(94));
  EXPECT_TRUE(is_full_at(96));
  EXPECT_TRUE(is_full_at(92));
  EXPECT_TRUE(status().healthy);
  EXPECT_FALSE(is_full_at(89));
}

TEST_F(Healing, AFullDiskStillCatchesUp) {
  found_with_data(3);
  for (ModelNode& node : nodes) node.disks[0].capacity_bytes = node.disks[0].used_bytes();
  kill(0);
  nodes[0].running = true;
  settle();
}

TEST_F(Healing, AMoveIsAbandonedWhenItsTargetFillsUp) {
  found_with_data(3);
  syncs_stall = true;
  add_node();
  run(quiet_period + 1s);
  ASSERT_GT(members(nodes[3], syncing), 0);
  EXPECT_TRUE(status().healthy);
  nodes[3].disks[0].other_bytes = 99 * gib;
  run(1s);
  EXPECT_EQ(members(nodes[3], syncing), 0);
}

TEST_F(Healing, NoRepairGoesToADiskWithoutRoom) {
  found_with_data(3);
  kill(0);
  add_node().disks[0].capacity_bytes = 10 * gib;
  run(30s);
  EXPECT_LE(nodes[3].disks[0].used_bytes(), 10 * gib);
  EXPECT_GT(members(nodes[3], serving), 5);
  EXPECT_EQ(status().recovery->stuck_chains, status().recovery->degraded_chains);
}

TEST_F(Healing, ADrainEmptiesANodeAcrossRestartsWithoutSpoilingHealth) {
  found_with_data(4);
  must(ask(NodeAction::drain, nodes[0]));
  EXPECT_TRUE(fails_with(ask(NodeAction::drain, nodes[1]), EINVAL, "too few nodes would remain"));
  for (int i = 0; i < 6; ++i) {
    step();
    EXPECT_TRUE(status().healthy);
  }
  restart_manager();
  settle();
  EXPECT_EQ(nodes[0].disks[0].used_bytes(), 0);
  must(ask(NodeAction::undrain, nodes[0]));
  settle();
  EXPECT_LT(unevenness(), 0.1);
}

TEST_F(Healing, ARemovedNodeIsEmptiedAndThenRefused) {
  found_with_data(4);
  must(ask(NodeAction::remove, nodes[0]));
  settle();
  EXPECT_EQ(nodes[0].disks[0].used_bytes(), 0);
  EXPECT_EQ(nodes[0].last_error, EIDRM);
  EXPECT_EQ(status().removed.at(0)->id, nodes[0].id);
}

TEST_F(Healing, RemovingADeadNodeSkipsTheDelay) {
  found_with_data(4);
  kill(0);
  must(ask(NodeAction::remove, nodes[0]));
  settle();
  EXPECT_EQ(routing->node(nodes[0].id), nullptr);
}

TEST_F(Healing, TheLastReplicaInSyncIsGivenUpOnlyByForce) {
  found_with_data(3);
  for (size_t i = 0; i < 3; ++i) kill(i);
  EXPECT_TRUE(
      fails_with(ask(NodeAction::remove, nodes[2], true), ENODATA, "no older complete replica"));
  nodes[0].running = true;
  run(2 * replace_after);
  EXPECT_EQ(members(nodes[0], offline), 24);
  EXPECT_TRUE(fails_with(ask(NodeAction::remove, nodes[2]), ENOTRECOVERABLE, "even acknowledged"));
  nodes[1].running = true;
  step();
  EXPECT_TRUE(fails_with(ask(NodeAction::remove, nodes[2]), ENOTRECOVERABLE, "unacknowledged"));
  must(ask(NodeAction::remove, nodes[2], true));
  EXPECT_EQ(members(nodes[1], serving), 24);
  add_node();
  settle();
}

TEST_F(Healing, ReplicasThatShareARackAreParted) {
  found_with_data(6);
  for (size_t i = 0; i < nodes.size(); ++i) nodes[i].rack = "aabbcc"[i];
  settle();
  for (const auto& chain : routing->message().chains) {
    std::set<uint32_t> racks;
    for (const auto& member : chain->members) racks.insert(raw(member.node()) / 2);
    EXPECT_EQ(racks.size(), 3);
  }
  EXPECT_LT(unevenness(), 0.1);
}

TEST_F(Healing, GrowthUnderLoadLevelsOldAndNewDataAndThenRests) {
  found_with_data(3);
  add_node();
  add_node();
  for (int i = 0; i < 80; ++i) {
    write(2 * mib);
    step();
    ASSERT_TRUE(status().healthy);
  }
  EXPECT_FALSE(status().recovery->rebalancing);
  EXPECT_LT(unevenness(), 0.1);
  // Two fifths of the 72 old replicas is the least that would do.
  EXPECT_LE(syncs_begun, 34);
  syncs_begun = 0;
  for (int i = 0; i < 100; ++i) {
    write(20 * mib);
    // As on a shared file system.
    for (ModelNode& node : nodes) node.disks[0].capacity_bytes = (98 + (i + node.pid) % 5) * gib;
    step();
  }
  EXPECT_EQ(syncs_begun, 0);
  EXPECT_LT(unevenness(), 0.1);
}

TEST_F(Healing, AnEmptyClusterLevelsItsCountsOfChains) {
  found(3);
  add_node();
  add_node();
  settle();
  for (const ModelNode& node : nodes)
    EXPECT_NEAR(static_cast<double>(members(node, serving)), 24, 1);
}

TEST_F(Healing, ATrivialAmountOfDataIsLeftWhereItIs) {
  found(5);
  for (const auto& chain : routing->message().chains) {
    if (chain->members.front().node() == nodes[0].id) sizes[chain->id] = 2 * mib;
  }
  syncs_begun = 0;
  settle();
  EXPECT_GT(unevenness(), 0.5);
  EXPECT_EQ(syncs_begun, 0);
}

TEST_F(Healing, LargerDisksTakeMore) {
  found_with_data(6);
  nodes[0].disks[0].capacity_bytes *= 2;
  nodes[1].disks[0].capacity_bytes /= 2;
  settle();
  EXPECT_LT(unevenness(), 0.1);
}

TEST_F(Healing, ANewDiskTakesItsShareFromItsOwnNodeWhenEveryNodeHasEveryChain) {
  found_with_data(3);
  nodes[0].disks.push_back(make_disk("/d1"));
  settle();
  EXPECT_NEAR(static_cast<double>(nodes[0].disks[1].used_bytes()), 12.0 * gib, 1.5 * gib);
}

}  // namespace
}  // namespace spate::cluster
