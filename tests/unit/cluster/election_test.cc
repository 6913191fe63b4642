// Who runs the manager, and how clients and nodes choose among the meta servers.
#include "cluster/election.h"

#include <gmock/gmock.h>

#include <deque>
#include <map>
#include <set>
#include <tuple>

#include "base/random.h"
#include "cluster/meta_servers.h"
#include "cluster/records.h"
#include "kv/rocksdb/embedded_store.h"
#include "support/results.h"
#include "support/scratch_folder.h"

namespace spate::cluster {
namespace {

using testing::fails_with;
using testing::must;

// One meta server's way to the store, and its clock.
struct Candidate final : kv::Store, io::Clock {
  Candidate(kv::Store& shared, const TimePoint& true_time, const std::string& address)
      : store(shared), time(true_time), election(*this, *this, address) {}

  Result<std::unique_ptr<kv::Transaction>> begin() override {
    if (is_cut_off) return fail(EAGAIN, "the store is out of reach");
    return store.begin();
  }
  TimePoint now() const override { return TimePoint(time.time_since_epoch() / 100 * rate_percent); }
  bool is_manager() const { return election.holds(election.standing().term); }

  kv::Store& store;
  const TimePoint& time;
  bool is_cut_off = false;
  int rate_percent = 100;
  Election election;
};

class ElectionTest : public ::testing::Test {
 protected:
  ElectionTest() {
    for (const char* address : {"a:1", "b:1", "c:1"}) servers.emplace_back(*store, time, address);
    run(election_interval);
  }

  // There are never two managers, at any moment.
  void run(Duration duration) {
    constexpr Duration instant = election_interval / 5;
    for (int turn = 0; duration > 0s; duration -= instant, ++turn) {
      if (turn % 5 < 3) std::ignore = servers[turn % 5].election.step();
      ASSERT_LE(std::ranges::count_if(servers, &Candidate::is_manager), 1);
      time += instant;
    }
  }

  testing::ScratchFolder folder;
  std::unique_ptr<kv::Store> store = must(kv::open_embedded_store(folder.path()));
  TimePoint time{1h};
  std::deque<Candidate> servers;
};

TEST_F(ElectionTest, TheFirstToAskIsTheManagerForAsLongAsItRenews) {
  const Term term = servers[0].election.standing().term;
  run(10s);
  EXPECT_TRUE(servers[0].election.holds(term));
  EXPECT_EQ(servers[2].election.standing().manager_address, "a:1");
}

TEST_F(ElectionTest, AManagerThatIsCutOffIsSucceededAndFenced) {
  FencedStore fenced(*store, servers[0].election.standing().term);
  const auto under_way = must(fenced.begin());
  servers[0].is_cut_off = true;
  run(takeover_after + 2 * election_interval);
  EXPECT_TRUE(servers[1].is_manager());

  under_way->set("late", "1");
  EXPECT_TRUE(fails_with(under_way->commit(), EAGAIN));
  EXPECT_TRUE(fails_with(save_records(fenced, {}), ESTALE, "another meta server"));
  servers[0].is_cut_off = false;
  run(5s);
  EXPECT_EQ(servers[0].election.standing().manager_address, "b:1");
}

TEST_F(ElectionTest, RenewalsDoNotDisturbTheManagersOwnWrites) {
  FencedStore fenced(*store, servers[0].election.standing().term);
  const auto slow = must(fenced.begin());
  run(1s);
  slow->set("saved", "1");
  EXPECT_TRUE(slow->commit());
}

TEST_F(ElectionTest, AnOutageOfTheStoreSuspendsTheManagerButDoesNotChangeIt) {
  const Term term = servers[0].election.standing().term;
  for (Candidate& server : servers) server.is_cut_off = true;
  run(1min);
  EXPECT_FALSE(servers[0].is_manager());
  servers[1].is_cut_off = servers[2].is_cut_off = false;
  run(1s);
  servers[0].is_cut_off = false;
  run(5s);
  EXPECT_TRUE(servers[0].election.holds(term));
}

TEST_F(ElectionTest, AResignationIsFollowedAtOnceAndALaterTermIsANewOne) {
  const Term term = servers[0].election.standing().term;
  must(servers[0].election.resign(1s));
  run(election_interval);
  EXPECT_TRUE(servers[1].is_manager());

  servers[1].is_cut_off = servers[2].is_cut_off = true;
  run(5s);
  EXPECT_TRUE(servers[0].is_manager());
  EXPECT_FALSE(servers[0].election.holds(term));
}

TEST_F(ElectionTest, RandomOutagesNeverMakeTwoManagersEvenWithClocksAFifthApart) {
  servers.clear();
  for (const int rate : {82, 100, 91}) {
    servers.emplace_back(*store, time, std::to_string(rate)).rate_percent = rate;
  }
  Random random(3);
  std::set<Term> terms;
  for (int round = 0; round < 60; ++round) {
    for (Candidate& server : servers) server.is_cut_off = random.below(2) == 0;
    run(election_interval * (1 + random.below(16)));
    for (const Candidate& server : servers) terms.insert(server.election.standing().term);
  }
  EXPECT_GT(terms.size(), 5);
}

Routing listing(const std::vector<std::string>& addresses) {
  wire::RoutingT routing;
  for (const std::string& address : addresses) {
    routing.metas.emplace_back(std::make_unique<wire::MetaRouteT>())->address = address;
  }
  return Routing(std::move(routing));
}

const Error refused{ENOTCONN, "refused"};

TEST(MetaServers, ClientsSpreadEvenlyAndOnlyThoseOfALostServerMove) {
  std::map<std::string, int> loads;
  for (uint64_t client = 0; client < 900; ++client) {
    MetaServers servers({"a"}, mix64(client));
    servers.learn(listing({"a", "b", "c"}), {});
    const std::string home = servers.current();
    ++loads[home];
    EXPECT_THAT(servers.learn(listing({"c", "a"}), {}), ::testing::ElementsAre("b"));
    EXPECT_EQ(servers.current() == home, home != "b");
    servers.learn(listing({"c", "a", "b"}), {});
    EXPECT_EQ(servers.current(), home);
  }
  for (const char* address : {"a", "b", "c"}) EXPECT_NEAR(loads[address], 300, 50);
}

TEST(MetaServers, ANodeTriesTheManagerThenTheOthersThenWhatItWasGiven) {
  MetaServers servers({"alias", "b"});
  servers.learn(listing({"a", "b"}), {});
  for (const char* expected : {"a", "b", "alias", "a"}) {
    ASSERT_EQ(servers.current(), expected);
    for (int call = 0; call < 3; ++call) servers.on_failure(expected, refused, {});
  }
}

TEST(MetaServers, ASilentServerIsPassedOverForAWhile) {
  MetaServers servers({"a", "b"});
  servers.on_failure("a", {ETIMEDOUT, "no answer"}, {});
  servers.on_failure("b", refused, TimePoint(1s));
  EXPECT_EQ(servers.current(), "b");
  servers.on_failure("b", refused, TimePoint(1min));
  EXPECT_EQ(servers.current(), "a");
}

TEST(MetaServers, AWrongKeyIsFinalOnlyAtAnAddressThatWasGiven) {
  MetaServers servers({"given"});
  servers.learn(listing({"learnt"}), {});
  EXPECT_EQ(servers.on_failure("learnt", {EKEYREJECTED, ""}, {}).code, ENOTCONN);
  EXPECT_EQ(servers.on_failure("given", {EKEYREJECTED, ""}, {}).code, EKEYREJECTED);
}

}  // namespace
}  // namespace spate::cluster
