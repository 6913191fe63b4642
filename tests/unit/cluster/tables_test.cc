// Chain tables of other replica counts, beside the standard one.
#include <gmock/gmock.h>

#include "base/random.h"
#include "unit/cluster/model_cluster.h"

namespace spate::cluster {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using testing::fails_with;
using ::testing::HasSubstr;
using testing::must;
using wire::NodeAction;

class Tables : public ModelCluster {
 protected:
  ChainTableId table_with_data(uint32_t replicas) {
    const ChainTableId table = must(ask_for_table(replicas));
    write(100 * mib, table);
    settle();
    return table;
  }

  // Something of each of the table's chains.
  template <class Projection>
  auto of_chains(ChainTableId table, Projection projection) const {
    std::vector<std::decay_t<std::invoke_result_t<Projection, const wire::ChainT&>>> values;
    for (const ChainId id : routing->table(table)->chains) {
      values.push_back(std::invoke(projection, *routing->chain(id)));
    }
    return values;
  }

  std::vector<size_t> widths(ChainTableId table) const {
    return of_chains(table, [](const wire::ChainT& chain) { return chain.members.size(); });
  }

  ptrdiff_t closed_chains(ChainTableId table) const {
    return std::ranges::count(of_chains(table, &wire::ChainT::full), true);
  }

  int chains_on(const ModelNode& node, ChainTableId table) const {
    const auto is_listed = [&](const wire::ChainT& chain) {
      return std::ranges::count(chain.members, node.id, &wire::ChainMember::node) > 0;
    };
    return static_cast<int>(std::ranges::count(of_chains(table, is_listed), true));
  }

  std::vector<uint32_t> minimums() {
    std::vector<uint32_t> values;
    for (uint32_t replicas = 1; replicas <= wire::max_replicas; ++replicas) {
      const ChainTableId table = must(ask_for_table(replicas));
      values.push_back(routing->table(table)->min_replicas);
    }
    return values;
  }
};

TEST_F(Tables, EachCountHasOneTableWhichFormsOnFirstDemand) {
  found(5);
  EXPECT_EQ(routing->message().tables.size(), 1);
  std::vector<uint32_t> ids;
  for (uint32_t replicas = 1; replicas <= wire::max_replicas; ++replicas) {
    const ChainTableId table = must(ask_for_table(replicas));
    ids.push_back(raw(table));
    EXPECT_EQ(routing->table(table)->replicas, replicas);
    EXPECT_THAT(widths(table), Each(replicas));
    for (const ModelNode& node : nodes) EXPECT_EQ(chains_on(node, table), chains_per_disk);

    const RoutingVersion before = routing->version();
    EXPECT_EQ(must(ask_for_table(replicas)), table);
    EXPECT_EQ(routing->version(), before);
  }
  EXPECT_THAT(ids, ElementsAre(2, 3, 1, 5, 6));
  EXPECT_TRUE(status().healthy);
  syncs_begun = 0;
  settle();
  EXPECT_EQ(syncs_begun, 0);
}

TEST_F(Tables, ACountThatCannotBeKeptIsRefusedForGood) {
  found(5);
  EXPECT_TRUE(fails_with(ask_for_table(0), EINVAL, "1 to 5 replicas, not 0"));
  EXPECT_TRUE(fails_with(ask_for_table(6), EINVAL, "1 to 5 replicas, not 6"));
  must(ask(NodeAction::drain, nodes[0]));
  EXPECT_TRUE(fails_with(ask_for_table(5), EINVAL, "the cluster has 4 active"));
  kill(1);
  EXPECT_TRUE(fails_with(ask_for_table(4), EINVAL, "the cluster has 3 active"));
  EXPECT_EQ(routing->message().tables.size(), 1);
}

TEST_F(Tables, ANewManagerFormsNoneBeforeItHasHeardTheNodes) {
  found(3);
  restart_manager();
  EXPECT_TRUE(fails_with(ask_for_table(2), EAGAIN, "2 more storage nodes"));
  step();
  must(ask_for_table(2));
}

TEST_F(Tables, TheDefaultMinimumIsTwoWhereThereAreTwo) {
  found(5, 1, 1);
  EXPECT_THAT(minimums(), ElementsAre(1, 2, 2, 2, 2));
}

TEST_F(Tables, AnOperatorsMinimumHoldsWhereThereAreAsMany) {
  found(5, 1, 3, 3);
  EXPECT_THAT(minimums(), ElementsAre(1, 2, 3, 3, 3));
}

TEST_F(Tables, EachGrowsWithTheClusterAndIsLevelledByItself) {
  found(3);
  const std::vector tables{must(ask_for_table(1)), must(ask_for_table(2)), ChainTableId::standard};
  add_node();
  add_node();
  settle();
  for (const ChainTableId table : tables) {
    for (const ModelNode& node : nodes) EXPECT_NEAR(chains_on(node, table), chains_per_disk, 1);
  }
}

TEST_F(Tables, EachHealsToItsOwnCount) {
  found(5);
  const ChainTableId two = table_with_data(2);
  const ChainTableId four = table_with_data(4);
  kill(0);
  EXPECT_EQ(status().recovery->degraded_chains, 3 * chains_per_disk);
  EXPECT_EQ(status().recovery->unwritable_chains, chains_on(nodes[0], two));
  EXPECT_EQ(closed_chains(two), chains_on(nodes[0], two));
  EXPECT_EQ(closed_chains(four), 0);
  run(replace_after);
  settle();
  EXPECT_EQ(chains_on(nodes[0], two) + chains_on(nodes[0], four), 0);
  EXPECT_THAT(widths(two), Each(2));
  EXPECT_THAT(widths(four), Each(4));
  EXPECT_EQ(closed_chains(two), 0);
}

TEST_F(Tables, ReplicasGoToDifferentRacks) {
  found(4);
  const ChainTableId two = table_with_data(2);
  for (size_t i = 0; i < nodes.size(); ++i) nodes[i].rack = "aabb"[i];
  settle();
  const auto is_parted = [](const wire::ChainT& chain) {
    return raw(chain.members[0].node()) / 2 != raw(chain.members[1].node()) / 2;
  };
  EXPECT_THAT(of_chains(two, is_parted), Each(true));
}

TEST_F(Tables, ADrainMovesSingleReplicasWithoutSpoilingHealth) {
  found(4);
  const ChainTableId one = table_with_data(1);
  must(ask(NodeAction::remove, nodes[0]));
  for (int i = 0; i < 6; ++i) {
    step();
    EXPECT_TRUE(status().healthy);
  }
  settle();
  EXPECT_EQ(nodes[0].last_error, EIDRM);
  EXPECT_THAT(widths(one), Each(1));
}

TEST_F(Tables, AWideTableHoldsUpShrinkingOnlyWhileItHasData) {
  found(5);
  const ChainTableId five = table_with_data(5);
  EXPECT_TRUE(fails_with(ask(NodeAction::drain, nodes[0]), EINVAL, "4 working, for 5 replicas"));
  EXPECT_TRUE(fails_with(ask(NodeAction::remove, nodes[0]), EINVAL, "or delete the files"));
  sizes.clear();
  step();
  must(ask(NodeAction::remove, nodes[0]));
  must(ask(NodeAction::drain, nodes[1]));
  settle();
  EXPECT_EQ(nodes[0].last_error, EIDRM);
  EXPECT_EQ(chains_on(nodes[1], five), 0);
  EXPECT_THAT(status().notes, Contains(HasSubstr("ask for 5 replicas get only 3")));

  restart_manager();
  settle();
  must(ask(NodeAction::undrain, nodes[1]));
  add_node();
  settle();
  EXPECT_THAT(widths(five), Each(5));
}

TEST_F(Tables, AWideTableWithoutItsNodesSpoilsHealthOnlyWhileItHasData) {
  found(4);
  const ChainTableId four = must(ask_for_table(4));
  kill(0);
  run(replace_after);
  settle();
  EXPECT_THAT(widths(four), Each(3));

  write(mib, four);
  run(1s);
  EXPECT_THAT(status().problems, Contains(HasSubstr("3 of the 4 needed")));
  add_node();
  settle();
  EXPECT_THAT(widths(four), Each(4));
}

TEST_F(Tables, ANewNodeIsUsedAtOnceWhereAWideTableHasNoOtherPlace) {
  found(4);
  const ChainTableId four = table_with_data(4);
  kill(0);
  add_node();
  settle();
  EXPECT_EQ(chains_on(nodes[4], four), chains_per_disk);
}

TEST_F(Tables, AnOnlyReplicaIsWaitedForWhileNewFilesKeepOffIt) {
  found(3, 2);
  const ChainTableId one = table_with_data(1);
  nodes[0].disks[0].fault = "bad cable";
  run(2 * replace_after);
  const uint32_t unavailable = status().recovery->unavailable_chains;
  EXPECT_GT(unavailable, 0);
  EXPECT_EQ(closed_chains(one), unavailable);
  EXPECT_FALSE(status().healthy);
  EXPECT_THAT(status().notes, Contains(HasSubstr("spate node abandon 2")));

  nodes[0].disks[0].fault.clear();
  step();
  EXPECT_EQ(closed_chains(one), 0);
  settle();
}

TEST_F(Tables, AbandoningAFailedDiskLosesItsOnlyReplicasAndKeepsItsNode) {
  found(3, 2);
  const ChainTableId one = table_with_data(1);
  nodes[0].disks[0] = make_disk("/d0");
  step();
  EXPECT_TRUE(fails_with(ask(NodeAction::abandon, nodes[0], true), EAGAIN, "disk /d0"));
  run(wire::failure_timeout);
  const uint32_t lost = status().recovery->unavailable_chains;
  EXPECT_TRUE(fails_with(ask(NodeAction::abandon, nodes[0]), ENOTRECOVERABLE, "lost for good"));
  must(ask(NodeAction::abandon, nodes[0], true));
  must(ask(NodeAction::abandon, nodes[0], true));
  restart_manager();
  settle();

  EXPECT_EQ(status().recovery->lost_chains, lost);
  EXPECT_THAT(status().notes, ElementsAre(HasSubstr("given up as lost")));
  EXPECT_EQ(closed_chains(one), lost);
  EXPECT_EQ(std::ranges::count(widths(one), 0), lost);
  EXPECT_EQ(std::ranges::count(widths(one), 1), 6 * chains_per_disk);
  EXPECT_EQ(status().nodes[1]->disks.size(), 2);
}

TEST_F(Tables, ADeadNodeWithOnlyReplicasIsRemovedOnlyByForce) {
  found(4);
  const ChainTableId one = table_with_data(1);
  const int held = chains_on(nodes[0], one);
  kill(0);
  EXPECT_TRUE(fails_with(ask(NodeAction::remove, nodes[0]), ENOTRECOVERABLE, "lost for good"));
  must(ask(NodeAction::remove, nodes[0], true));
  settle();
  EXPECT_EQ(routing->node(nodes[0].id), nullptr);
  EXPECT_EQ(status().tables.at(0).lost_chains(), 0);
  EXPECT_EQ(status().tables.at(1).lost_chains(), held);
}

TEST_F(Tables, OnlyAbandoningLosesAChainThatAnOlderReplicaCouldSave) {
  found(2, 1, 2);
  kill(0);
  kill(1);
  EXPECT_TRUE(fails_with(ask(NodeAction::remove, nodes[1], true), ENODATA, "spate node abandon"));
  must(ask(NodeAction::abandon, nodes[1], true));
  EXPECT_TRUE(routing->is_lost(ChainId{1}));
  add_node();
  add_node();
  settle();
  EXPECT_EQ(status().chains, 2 * chains_per_disk);
}

TEST_F(Tables, UsageCountsEachFileOnceAndFreeSpaceGoesByTheReplicas) {
  found(3);
  const ChainTableId one = must(ask_for_table(1));
  sizes[routing->table(one)->chains[0]] = 6 * mib;
  sizes[ChainId{1}] = 2 * mib;
  settle();
  const wire::StatusReplyT reply = status();
  const uint64_t free_bytes = 300 * gib - 12 * mib;
  EXPECT_EQ(reply.used_bytes, 8 * mib);
  EXPECT_EQ(reply.capacity_bytes, 8 * mib + free_bytes / 3);
  EXPECT_EQ(reply.tables.at(0).used_bytes(), 2 * mib);
  EXPECT_EQ(reply.tables.at(0).free_bytes(), free_bytes / 3);
  EXPECT_EQ(reply.tables.at(1).used_bytes(), 6 * mib);
  EXPECT_EQ(reply.tables.at(1).free_bytes(), free_bytes);
}

class TablesUnderChaos : public Tables, public ::testing::WithParamInterface<uint64_t> {};

TEST_P(TablesUnderChaos, EveryChainThatIsNotLostEndsWhole) {
  Random random(GetParam());
  const auto any_count = [&] {
    return static_cast<uint32_t>(1 + random.below(wire::max_replicas));
  };
  found(5, 1, static_cast<uint32_t>(1 + GetParam() % 3));
  for (int round = 0; round < 60; ++round) {
    ModelNode& node = nodes[random.below(nodes.size())];
    const uint64_t event = random.below(10);
    // Refusals are part of it.
    if (event < 2) {
      const Result<ChainTableId> table = ask_for_table(any_count());
      if (table && event == 0) write(mib, *table);
    } else if (event < 5) {
      std::ignore =
          ask(static_cast<NodeAction>(random.below(raw(NodeAction::MAX) + 1)), node, true);
    } else if (event < 9) {
      node.running = event > 5;
    } else {
      restart_manager();
    }
    run(wire::heartbeat_interval * static_cast<int>(random.below(10)));
  }

  for (ModelNode& node : nodes) {
    node.running = true;
    std::ignore = ask(NodeAction::undrain, node);
  }
  for (size_t removed = status().removed.size(); removed > 0; --removed) add_node();
  settle(5min);
  for (const auto& table : routing->message().tables) {
    EXPECT_THAT(widths(table->id), Each(::testing::AnyOf(0, table->replicas)));
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, TablesUnderChaos, ::testing::Range<uint64_t>(0, 6));

}  // namespace
}  // namespace spate::cluster
