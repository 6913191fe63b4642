// The manager and its membership, as nodes and clients see them.
#include "unit/cluster/manager_fixture.h"

namespace spate::cluster {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST_F(ManagerTest, ANewClusterHasOnlyItsMetaServer) {
  must(start());
  const wire::StatusReplyT reply = status();
  EXPECT_NE(reply.cluster, ClusterId::none);
  EXPECT_EQ(reply.replicas, 3);
  EXPECT_FALSE(reply.healthy);
  EXPECT_THAT(reply.problems, ElementsAre(HasSubstr("0 of the 3 needed")));
  ASSERT_EQ(reply.nodes.size(), 1);
  EXPECT_EQ(reply.nodes[0]->role, wire::Role::meta);
  EXPECT_EQ(reply.nodes[0]->pid, 7);
  EXPECT_EQ(reply.counters.at(0)->name, "meta_requests");
}

TEST_F(ManagerTest, TheReplicaCountIsFixedWhenTheStoreIsMade) {
  EXPECT_TRUE(fails_with(start(wire::max_replicas + 1), EINVAL, "1 to 5 replicas"));
  EXPECT_TRUE(fails_with(start(3, 2), EINVAL, "too few for 3 replicas"));
  must(start(2));
  EXPECT_TRUE(fails_with(start(3), EINVAL, "made with --replicas 2"));
  must(start());
  EXPECT_EQ(status().replicas, 2);
}

TEST_F(ManagerTest, TheMinimumOfReplicasIsKeptUntilAnotherIsGiven) {
  const auto minimum = [this] {
    return manager->routing()->table(ChainTableId::standard)->min_replicas;
  };
  must(start());
  EXPECT_EQ(minimum(), 2);
  EXPECT_TRUE(fails_with(start(0, 0, 4), EINVAL, "more than the cluster's 3"));
  must(start(0, 0, 1));
  must(start());
  EXPECT_EQ(minimum(), 1);
}

TEST_F(ManagerTest, ChainsFormOnceEnoughNodesHaveSettled) {
  must(start());
  EXPECT_EQ(join(), NodeId{2});
  EXPECT_EQ(join(), NodeId{3});
  run(10s);
  join();
  run(1s);
  join();
  run(quiet_period - 500ms);
  EXPECT_EQ(chains(), 0);
  run(1s);
  EXPECT_EQ(chains(), 4 * chains_per_disk / 3);
}

TEST_F(ManagerTest, ExpectedNodesAreAwaitedAndThenChainsFormAtOnce) {
  must(start(2, 3));
  join();
  join();
  run(10s);
  EXPECT_EQ(chains(), 0);
  join();
  EXPECT_EQ(chains(), 3 * chains_per_disk / 2);
}

TEST_F(ManagerTest, HealthWaitsUntilEveryNodeHasTheRouting) {
  must(start(0, 3));
  while (nodes.size() < 3) join();
  run(wire::heartbeat_interval);
  EXPECT_THAT(status().problems, Contains(HasSubstr("latest routing")));
  run(wire::heartbeat_interval);
  EXPECT_TRUE(status().healthy);
  EXPECT_EQ(status().capacity_bytes, 900);
  EXPECT_EQ(status().used_bytes, 30);
}

TEST_F(ManagerTest, RoutingIsSentOnlyToThoseWhoLackIt) {
  start_healthy();
  wire::RoutingRequestT request;
  EXPECT_EQ(must(call(request)).routing->chains.size(), chains_per_disk);
  request.known = version();
  EXPECT_EQ(must(call(request)).routing, nullptr);
  EXPECT_EQ(must(call(nodes[0])).routing, nullptr);
}

TEST_F(ManagerTest, ALaterNodeGetsChainsAppended) {
  start_healthy();
  const RoutingPtr before = manager->routing();
  join();
  run(1s);
  EXPECT_THAT(status().notes, ElementsAre(HasSubstr("about to form")));
  run(quiet_period + 1s);
  EXPECT_TRUE(status().healthy);
  const RoutingPtr after = manager->routing();
  ASSERT_EQ(after->table(ChainTableId::standard)->chains.size(), 4 * chains_per_disk / 3);
  for (size_t i = 0; i < chains_per_disk; ++i) {
    const ChainId id = after->table(ChainTableId::standard)->chains[i];
    EXPECT_EQ(id, before->message().chains[i]->id);
  }
}

TEST_F(ManagerTest, ASilentNodeIsDownUntilItReturns) {
  start_healthy();
  const wire::HeartbeatRequestT silent = nodes.back();
  nodes.pop_back();
  run(down_after - 1s);
  EXPECT_TRUE(status().healthy);
  run(1s);
  EXPECT_THAT(status().problems, Contains("node 4 at 127.0.0.1:9003 is down"));
  EXPECT_EQ(manager->routing()->node(NodeId{4})->state, wire::NodeState::down);
  nodes.push_back(silent);
  run(1s);
  EXPECT_EQ(status().recovery->syncing_chains, chains_per_disk);
  EXPECT_EQ(manager->routing()->node(NodeId{4})->state, wire::NodeState::up);
}

TEST_F(ManagerTest, MissingAndFailedDisksAreReported) {
  must(start(1, 1));
  add_disk(nodes.emplace_back(make_node(1)), 2);
  run(1s);
  nodes[0].disks.pop_back();
  nodes[0].disks[0]->fault = "bad sector";
  run(1s);
  EXPECT_THAT(status().problems, Contains(HasSubstr("has failed: bad sector")));
  EXPECT_THAT(status().problems, Contains(HasSubstr("disk /disk2 is missing from node 2")));
}

TEST_F(ManagerTest, ARestartKeepsTheRoutingButNotTheHealth) {
  start_healthy();
  const RoutingPtr before = manager->routing();
  must(start());
  const RoutingPtr after = manager->routing();
  EXPECT_GT(after->version(), before->version());
  EXPECT_EQ(after->message().cluster, before->message().cluster);
  EXPECT_TRUE(*after->chain(ChainId{24}) == *before->chain(ChainId{24}));
  EXPECT_EQ(after->node(NodeId{2})->address, nodes[0].address);
  EXPECT_FALSE(status().healthy);
  EXPECT_EQ(status().nodes[1]->state, wire::NodeState::down);
  run(1s);
  EXPECT_TRUE(status().healthy);
  EXPECT_EQ(status().nodes.size(), 4);
}

TEST_F(ManagerTest, ARestoredStoreRepeatsNoVersion) {
  start_healthy();
  const Records backup = must(load_records(store));
  for (int i = 0; i < 5; ++i) must(start());
  const RoutingVersion lost = version();
  scheduler.advance(1s);
  must(save_records(store, backup));
  must(start());
  EXPECT_GT(version(), lost);
}

TEST_F(ManagerTest, ARestartedNodeKeepsItsIdAtANewAddress) {
  start_healthy();
  const RoutingVersion before = version();
  nodes[0].address = "127.0.0.1:9999";
  EXPECT_TRUE(fails_with(beat(nodes[0]), EAGAIN));
  scheduler.advance(doubt_after);
  EXPECT_EQ(must(beat(nodes[0])), NodeId{2});
  EXPECT_GT(version(), before);
  EXPECT_EQ(manager->routing()->node(NodeId{2})->address, "127.0.0.1:9999");
}

TEST_F(ManagerTest, ACopyOfALiveNodeIsRefusedWithoutTouchingTheRouting) {
  start_healthy();
  const RoutingVersion before = version();
  wire::HeartbeatRequestT copy = nodes[0];
  copy.address = "127.0.0.1:9999";
  EXPECT_TRUE(fails_with(beat(copy), EAGAIN));
  run(doubt_after + wire::heartbeat_interval);
  EXPECT_TRUE(fails_with(beat(copy), EINVAL, "is /disk1 a copy"));
  EXPECT_EQ(version(), before);
}

TEST_F(ManagerTest, BadHeartbeatsAreRefusedByName) {
  start_healthy();
  const RoutingVersion before = version();
  const auto beat_with = [this](const auto& change) {
    wire::HeartbeatRequestT node = make_node(50);
    change(node);
    return beat(node);
  };
  EXPECT_TRUE(fails_with(beat_with([](auto& node) { node.disks[0]->cluster = ClusterId{1}; }),
                         EXDEV, "/disk50 belongs to another cluster"));
  EXPECT_TRUE(fails_with(beat_with([](auto& node) { add_disk(node, 1), add_disk(node, 2); }),
                         EINVAL, "/disk1 is of node 2 and disk /disk2 of node 3"));
  EXPECT_TRUE(fails_with(beat_with([](auto& node) { add_disk(node, 50); }), EINVAL, "same id"));
  EXPECT_TRUE(fails_with(beat_with([](auto& node) { add_disk(node, 0); }), EINVAL, "no id"));
  EXPECT_TRUE(fails_with(beat_with([](auto& node) { node.disks.clear(); }), EINVAL, "not 0"));
  const auto overfill = [](auto& node) {
    while (node.disks.size() <= max_disks_per_node) add_disk(node, 100 + node.disks.size());
  };
  EXPECT_TRUE(fails_with(beat_with(overfill), EINVAL, "not 129"));
  for (const char* address : {"", "host", "host:0", "0.0.0.0:1"}) {
    EXPECT_TRUE(fails_with(beat_with([&](auto& node) { node.address = address; }), EINVAL));
  }
  EXPECT_TRUE(fails_with(send(wire::Method::heartbeat, Buffer::copy_of("nonsense")), EPROTO));
  EXPECT_EQ(version(), before);
  EXPECT_EQ(status().nodes.size(), 4);
}

TEST_F(ManagerTest, NothingIsPublishedBeforeItIsDurable) {
  must(start(0, 3));
  join();
  join();
  const RoutingVersion before = version();
  store.broken = true;
  wire::HeartbeatRequestT third = make_node(3);
  EXPECT_TRUE(fails_with(beat(third), EAGAIN, "the store is full"));
  run(1s);
  EXPECT_EQ(version(), before);
  EXPECT_THAT(status().problems, Contains(HasSubstr("the store is full")));

  store.broken = false;
  run(wire::heartbeat_interval);
  EXPECT_EQ(must(beat(third)), NodeId{4});
  EXPECT_EQ(chains(), chains_per_disk);
  EXPECT_EQ(must(load_records(store)).chains.size(), chains_per_disk);
}

TEST_F(ManagerTest, NoLeaseIsGivenWhileADemotionMayHaveBeenSaved) {
  start_healthy();
  const RoutingVersion before = version();
  wire::HeartbeatRequestT silent = nodes.back();
  nodes.pop_back();
  store.broken = true;
  run(wire::failure_timeout + 1s);
  EXPECT_EQ(version(), before);
  EXPECT_TRUE(fails_with(beat(silent), EAGAIN, "the store is full"));

  store.broken = false;
  run(wire::heartbeat_interval);
  const wire::HeartbeatReplyT reply = must(call(silent));
  ASSERT_NE(reply.routing, nullptr);
  for (const auto& chain : reply.routing->chains) {
    EXPECT_EQ(chain->members.back().node(), reply.node);
    EXPECT_NE(chain->members.back().state(), wire::ReplicaState::serving);
  }
}

TEST_F(ManagerTest, ARemovedNodeIsStillRefusedAfterARestartAndItsIdIsNotReused) {
  start_healthy();
  wire::HeartbeatRequestT spare = make_node(9);
  wire::NodeRequestT request;
  request.node = must(beat(spare));
  request.action = wire::NodeAction::remove;
  must(call(request));
  run(1s);
  must(start());
  EXPECT_TRUE(fails_with(beat(spare), EIDRM, "node 5 was removed"));
  must(call(request));
  EXPECT_EQ(join(), NodeId{6});
}

TEST_F(ManagerTest, ATableIsGivenOnlyOnceItIsDurable) {
  start_healthy();
  const wire::TableRequestT request{.replicas = 1};
  store.broken = true;
  EXPECT_TRUE(fails_with(call(request), EAGAIN, "the store is full"));
  EXPECT_TRUE(fails_with(call(request), EAGAIN, "the store is full"));
  EXPECT_EQ(manager->routing()->message().tables.size(), 1);

  store.broken = false;
  run(wire::heartbeat_interval);
  const ChainTableId table = must(call(request)).chain_table;
  must(start());
  EXPECT_EQ(manager->routing()->table(table)->chains.size(), 3 * chains_per_disk);
  EXPECT_EQ(must(call(request)).chain_table, table);
}

TEST_F(ManagerTest, ATableThatWasSavedInPartIsCompleted) {
  start_healthy();
  const wire::TableRequestT request{.replicas = 2};
  const ChainTableId table = must(call(request)).chain_table;
  Records records = must(load_records(store));
  const size_t all = records.chains.size();
  records.chains.resize(chains_per_disk + 5);
  store.inner = must(kv::open_embedded_store(store.folder / "crashed"));
  must(save_records(store, records));

  must(start());
  EXPECT_EQ(must(call(request)).chain_table, table);
  EXPECT_EQ(manager->routing()->table(table)->chains.size(), 5);
  run(quiet_period + 1s);
  EXPECT_EQ(chains(), all);
}

TEST_F(ManagerTest, TheMinimumMayPassTheStandardReplicasForAWiderTable) {
  must(start(1, 3));
  while (nodes.size() < 3) join();
  const ChainTableId table = must(call(wire::TableRequestT{.replicas = 3})).chain_table;
  EXPECT_EQ(manager->routing()->table(table)->min_replicas, 2);
  must(start(0, 0, 3));
  EXPECT_EQ(manager->routing()->table(table)->min_replicas, 3);
  EXPECT_EQ(status().min_replicas, 1);
}

TEST(Membership, APauseOfTheManagerIsNotTheNodesSilence) {
  Records records;
  records.cluster.id = ClusterId{1};
  records.cluster.replicas = 1;
  Membership membership(records, {}, {});
  must(membership.heartbeat(make_node(1), {}));
  membership.tick({.steady = TimePoint(1min)});
  EXPECT_EQ(membership.status({}).nodes[1]->state, wire::NodeState::up);
}

}  // namespace
}  // namespace spate::cluster
