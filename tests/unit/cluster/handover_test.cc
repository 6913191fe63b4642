// The manager among other meta servers, and on a store that has gone back in time.
#include <ranges>

#include "unit/cluster/manager_fixture.h"

namespace spate::cluster {
namespace {

class HandoverTest : public ManagerTest {
 protected:
  HandoverTest() { has_shared_store = true; }

  Result<wire::RoutingReplyT> report(const std::string& from, uint64_t requests = 0) {
    wire::MetaHeartbeatRequestT request;
    request.address = from;
    request.pid = 8;
    request.counters.push_back(std::make_unique<wire::CounterT>(
        wire::CounterT{.name = "meta_requests", .value = requests}));
    return call(request);
  }

  std::vector<std::string> metas() const {
    std::vector<std::string> addresses;
    for (const auto& meta : manager->routing()->message().metas) addresses.push_back(meta->address);
    return addresses;
  }
};

TEST_F(HandoverTest, MetaServersAreListedWhileTheyReportAndSpoilNoHealth) {
  start_healthy();
  must(report("b:1", 5));
  EXPECT_THAT(metas(), ::testing::ElementsAre(address, "b:1"));
  EXPECT_EQ(status().counters.front()->value, 5);
  const wire::NodeRequestT removal{.node = status().nodes.back()->id,
                                   .action = wire::NodeAction::remove};
  EXPECT_TRUE(fails_with(call(removal), EINVAL, "once it is down"));

  run(4s);
  EXPECT_THAT(metas(), ::testing::ElementsAre(address));
  EXPECT_TRUE(status().healthy);
  EXPECT_THAT(status().notes, ::testing::ElementsAre("meta server 5 at b:1 is down"));
  must(call(removal));
  EXPECT_EQ(status().nodes.size(), 4);
  EXPECT_TRUE(fails_with(report(address), EINVAL, "--advertise"));
}

TEST_F(HandoverTest, ASuccessorKeepsEveryIdAndEveryChain) {
  start_healthy();
  must(report("b:1"));
  const RoutingPtr before = manager->routing();
  address = "b:1";
  must(start());
  run(10s);
  const wire::StatusReplyT after = status();
  EXPECT_TRUE(after.healthy);
  ASSERT_EQ(after.nodes.size(), 5);
  EXPECT_EQ(after.nodes.front()->state, wire::NodeState::down);
  EXPECT_TRUE(after.nodes.back()->manager);
  for (const auto& chain : before->message().chains) {
    EXPECT_EQ(*manager->routing()->chain(chain->id), *chain);
  }
}

TEST_F(HandoverTest, OutOfOfficeItGivesNoLeaseAndHoldsNobodysSilenceAgainstThem) {
  start_healthy();
  const RoutingVersion before = version();
  is_in_office = false;
  EXPECT_TRUE(fails_with(beat(nodes[0]), EAGAIN, "lease"));
  scheduler.advance(1min);
  is_in_office = true;
  scheduler.advance(1s);
  run(5s);
  EXPECT_EQ(version(), before);
}

TEST_F(HandoverTest, BackOnAnEmbeddedStoreThereIsOneMetaServerAndNoneIsListed) {
  start_healthy();
  must(report("b:1"));
  has_shared_store = false;
  address = "c:1";
  must(start());
  EXPECT_EQ(status().nodes.size(), 4);
  EXPECT_EQ(status().nodes.front()->address, "c:1");
  EXPECT_TRUE(metas().empty());
}

// After the backup, the third node falls out of sync and a fourth and a fifth join.
class RestoredTest : public ManagerTest {
 protected:
  void SetUp() override {
    start_healthy();
    backup = must(
        must(store.begin())->get_range(kv::KeyRange::with_prefix(""), 1000, kv::Read::snapshot));
    old_routing = manager->routing();
    stale_node = std::move(nodes.back());
    nodes.pop_back();
    run(5s);
    for (const uint32_t number : {4, 5}) nodes.push_back(make_node(number));
    run(5s);
    latest = manager->routing();
    ASSERT_GT(chains(), old_routing->message().chains.size());
  }

  void put_backup_back(bool is_marked) {
    must(kv::run_transaction(store, [&](kv::Transaction& transaction) {
      transaction.clear_range(kv::KeyRange::with_prefix(""));
      for (const auto& [key, value] : backup) transaction.set(key, value);
      return is_marked ? mark_restored(transaction) : Result<>();
    }));
  }

  void go_back(bool is_marked) {
    put_backup_back(is_marked);
    scheduler.drop_tasks();
    scheduler.advance(1s);
    must(start());
  }

  void tell(wire::HeartbeatRequestT node, const RoutingPtr& remembered) {
    node.remembered = std::make_unique<wire::RoutingT>(remembered->message());
    EXPECT_TRUE(fails_with(beat(node), EAGAIN));
  }

  void expect_latest_chains() {
    EXPECT_GT(version(), latest->version());
    ASSERT_EQ(chains(), latest->message().chains.size());
    for (const auto& chain : latest->message().chains) {
      EXPECT_EQ(manager->routing()->chain(chain->id)->members, chain->members);
    }
    EXPECT_FALSE(must(load_records(store)).cluster.restored);
    EXPECT_EQ(must(beat(nodes.back())), latest->message().nodes.back()->id);
  }

  std::vector<kv::KeyValue> backup;
  RoutingPtr old_routing;
  RoutingPtr latest;
  wire::HeartbeatRequestT stale_node;
};

TEST_F(RestoredTest, AStaleNodeAloneGetsNoLeaseHoweverLongItWaits) {
  go_back(/*is_marked=*/true);
  EXPECT_TRUE(fails_with(beat(stale_node), ENOMSG));
  tell(stale_node, old_routing);
  scheduler.advance(1min);
  EXPECT_TRUE(fails_with(beat(stale_node), EAGAIN));
  EXPECT_FALSE(must(call(wire::RoutingRequestT{})).routing);
  EXPECT_THAT(status().problems, ::testing::ElementsAre(::testing::HasSubstr("nodes (2, 3)")));

  must(start());  // A restart does not forget that the store was restored.
  for (const auto& node : nodes) tell(node, latest);
  scheduler.advance(100ms);
  expect_latest_chains();
}

TEST_F(RestoredTest, OnlyAnOperatorLetsItGoOnWithoutANodeThatIsInSync) {
  go_back(/*is_marked=*/true);
  for (const auto& node : nodes | std::views::drop(1)) tell(node, latest);
  scheduler.advance(10min);
  EXPECT_TRUE(status().recollecting);
  EXPECT_TRUE(
      fails_with(call(wire::NodeRequestT{.node = NodeId{2}, .action = wire::NodeAction::remove}),
                 EAGAIN, "excuse"));
  must(call(wire::NodeRequestT{.node = NodeId{2}, .action = wire::NodeAction::excuse}));
  scheduler.advance(100ms);
  expect_latest_chains();
}

TEST_F(RestoredTest, AManagerWhoseStoreGoesBackUnderItWritesEverythingAgain) {
  put_backup_back(/*is_marked=*/false);
  nodes.pop_back();
  run(5s);
  const RoutingPtr before = manager->routing();
  ASSERT_GT(before->version(), latest->version());
  must(start());
  EXPECT_EQ(chains(), before->message().chains.size());
  EXPECT_FALSE(goes_back_on(*manager->routing(), before->message()));
}

TEST_F(RestoredTest, AStoreThatWentBackUnannouncedIsCaughtByTheFirstNodeThatKnowsBetter) {
  go_back(/*is_marked=*/false);
  EXPECT_TRUE(goes_back_on(*manager->routing(), latest->message()));
  nodes.front().remembered_version = latest->version();
  EXPECT_TRUE(fails_with(beat(nodes.front()), ENOMSG));
  tell(nodes.front(), latest);
  EXPECT_TRUE(fails_with(beat(stale_node), ENOMSG));
  for (const auto& node : nodes) tell(node, latest);
  scheduler.advance(100ms);
  expect_latest_chains();
}

TEST_F(RestoredTest, AnImpossibleRoutingIsNotAdopted) {
  go_back(/*is_marked=*/true);
  wire::HeartbeatRequestT node = nodes.front();
  node.remembered = std::make_unique<wire::RoutingT>(latest->message());
  node.remembered->chains.back()->id = ChainId{1'000'000};
  EXPECT_TRUE(fails_with(beat(node), EINVAL, "impossible"));
}

}  // namespace
}  // namespace spate::cluster
