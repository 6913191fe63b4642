#include "client/sealed_holds.h"

#include <gtest/gtest.h>

namespace spate::client {
namespace {

class SealHoldsTest : public ::testing::Test {
 protected:
  using Seals = std::vector<uint64_t>;
  static constexpr SealId seal{9};
  static constexpr InodeId top{50};
  static constexpr Duration patience = 10s;
  static constexpr Duration term = 48s;

  bool notice(const Location& location) { return holds.begin_find(caller, location, seals, now); }

  void answer_find(SealId found = seal, uint32_t prefix_bytes = 9) {
    wire::FindSealReplyT reply;
    reply.seal = found;
    reply.entry = top;
    reply.prefix_bytes = prefix_bytes;
    reply.route_generation = generation;
    holds.end_find(seals, reply, now += 1ms);
  }

  void answer_renewal(Seals revoked = {}) {
    wire::LeaseReplyT reply;
    reply.revoked_seals = std::move(revoked);
    reply.route_generation = generation;
    now += 1ms;
    holds.end_renewal(reply, now + term, now);
  }

  Seals renew(Seals revoked = {}) {
    const Seals listed = holds.begin_renewal(now += 1ms);
    answer_renewal(std::move(revoked));
    return listed;
  }

  void take_up() {
    ASSERT_TRUE(notice(by_path));
    answer_find();
    ASSERT_EQ(renew(), seals);
  }

  SealHolds::Plan plan(const Location& location) {
    return holds.plan({caller, location, now, paths_changed_at}, now);
  }
  bool answers(const Location& location) { return plan(location).seal == seal; }
  bool waits(const Location& location) { return plan(location).wait_until.has_value(); }
  bool asks_servers(const Location& location) { return !answers(location) && !waits(location); }

  const Seals seals{raw(seal)};
  const Location by_path{.path = "/data/set/x/y"};
  const Location by_inode{.at = InodeId{51}, .path = "y", .seal = seal};
  wire::CallerT caller{.uid = 1000};
  uint64_t generation = 3;
  Duration now = 1h;
  Duration paths_changed_at{};
  SealHolds holds{patience};
};

TEST_F(SealHoldsTest, ATreeIsUsedOnlyOnceARenewalHasListedIt) {
  EXPECT_TRUE(holds.is_idle());
  EXPECT_TRUE(notice(by_path));
  EXPECT_FALSE(notice(by_path));
  EXPECT_TRUE(waits(by_path) && waits(by_inode));
  EXPECT_TRUE(asks_servers({.at = InodeId{4}, .path = "elsewhere"}));

  EXPECT_TRUE(holds.begin_renewal(now).empty());
  answer_find();
  answer_renewal();
  EXPECT_EQ(holds.lend(seal, 1s, now), 0s);
  EXPECT_TRUE(holds.take_wish_to_renew());
  EXPECT_TRUE(waits(by_path) && waits(by_inode));
  EXPECT_FALSE(holds.take_wish_to_renew());

  EXPECT_EQ(renew(), seals);
  EXPECT_TRUE(answers(by_path) && answers(by_inode));
  EXPECT_EQ(plan(by_path).from, top);
  EXPECT_EQ(plan(by_inode).from, by_inode.at);
  EXPECT_FALSE(holds.take_wish_to_renew());
  EXPECT_FALSE(notice(by_path) || notice(by_inode));
}

TEST_F(SealHoldsTest, ARouteServesWholeNamesAndItsOwnCaller) {
  take_up();
  EXPECT_EQ(plan({.at = InodeId{4}, .path = "//data/set/z"}).known_bytes, 10);
  EXPECT_EQ(plan({.path = "data/set"}).known_bytes, 8);
  EXPECT_TRUE(asks_servers({.path = "/data/settings"}));
  EXPECT_TRUE(asks_servers({.at = InodeId{4}, .path = "data/set/z"}));
  EXPECT_TRUE(asks_servers({.at = top, .path = "/other", .seal = seal}));
  caller.uid = 1001;
  EXPECT_TRUE(asks_servers(by_path));
  EXPECT_TRUE(notice(by_path));
}

TEST_F(SealHoldsTest, ACallThatARouteCannotAnswerWaitsForNoRenewal) {
  take_up();
  now += 5s;
  const auto plan_lstat = [&](const Location& location) {
    return holds.plan({caller, location, now, paths_changed_at, /*follow=*/false}, now);
  };
  const SealHolds::Plan of_top = plan_lstat({.path = "/data/set"});
  EXPECT_TRUE(of_top.seal == SealId::none && !of_top.wait_until);
  EXPECT_FALSE(holds.take_wish_to_renew());
  EXPECT_TRUE(plan_lstat({.path = "/data/set/"}).wait_until);
}

TEST_F(SealHoldsTest, AnOuterTreeAnswersForTheInnerOneThatLedToIt) {
  const Seals nested{8, raw(seal)};
  const Location inner{.at = InodeId{51}, .path = "y", .seal = SealId{8}};
  ASSERT_TRUE(holds.begin_find(caller, by_path, nested, now));
  wire::FindSealReplyT reply;
  reply.seal = seal;
  holds.end_find(nested, reply, now);
  renew();
  EXPECT_TRUE(answers(inner));
  EXPECT_EQ(plan(inner).from, inner.at);
  EXPECT_TRUE(asks_servers({.at = InodeId{4}, .path = "y", .seal = SealId{7}}));
  renew(seals);
  EXPECT_TRUE(asks_servers(inner));
}

TEST_F(SealHoldsTest, ARevokedSealIsListedUntilItsLoansRunOut) {
  take_up();
  EXPECT_EQ(holds.lend(seal, 1h, now), SealHolds::max_loan);
  const Duration lent_until = now + SealHolds::max_loan;
  renew(seals);
  EXPECT_TRUE(asks_servers(by_path) && asks_servers(by_inode));
  EXPECT_EQ(holds.lend(seal, 1s, now), 0s);
  EXPECT_FALSE(notice(by_path));
  EXPECT_EQ(holds.next_release(), lent_until);

  now = lent_until - 1s;
  EXPECT_EQ(renew(seals), seals);
  now = lent_until;
  EXPECT_TRUE(renew().empty());
  EXPECT_TRUE(holds.is_idle());
  EXPECT_FALSE(holds.next_release());
}

TEST_F(SealHoldsTest, NothingIsUsedOrLentPastTheLeasesTerm) {
  take_up();
  now += term - 2s;
  EXPECT_EQ(holds.lend(seal, 10s, now), 2s);
  EXPECT_TRUE(answers(by_inode));
  now += 2s;
  EXPECT_EQ(holds.lend(seal, 10s, now), 0s);
  EXPECT_TRUE(waits(by_inode));
  EXPECT_TRUE(holds.take_wish_to_renew());
  renew();
  EXPECT_TRUE(answers(by_inode));
}

TEST_F(SealHoldsTest, InAnOutageCallsWaitOnceAndAddNoRenewals) {
  take_up();
  now += 2s;
  holds.begin_renewal(now);
  holds.end_renewal(fail(ECONNREFUSED, "down"), now + term, now);
  EXPECT_TRUE(waits(by_path));
  EXPECT_FALSE(holds.take_wish_to_renew());
  now += patience;
  EXPECT_TRUE(asks_servers(by_path));
  EXPECT_TRUE(answers(by_inode));
}

TEST_F(SealHoldsTest, AnOldRouteNeedsARenewalThatIsSentAfterTheCallLessASecond) {
  take_up();
  now += 950ms;
  EXPECT_TRUE(answers(by_path));
  EXPECT_TRUE(holds.take_wish_to_renew());
  holds.begin_renewal(now);
  now += 3s;
  const SealHolds::Call call{caller, by_path, now};
  answer_renewal();
  EXPECT_TRUE(holds.plan(call, now).wait_until);
  EXPECT_TRUE(holds.take_wish_to_renew());

  holds.begin_renewal(now);
  now += 3s;
  answer_renewal();
  EXPECT_EQ(holds.plan(call, now).seal, seal);
}

TEST_F(SealHoldsTest, AClientsOwnRenameIsSeenAtOnce) {
  take_up();
  paths_changed_at = now;
  ++generation;
  EXPECT_TRUE(waits(by_path));
  renew();
  EXPECT_TRUE(asks_servers(by_path));
  EXPECT_TRUE(answers(by_inode));

  EXPECT_TRUE(notice(by_path));
  answer_find();
  EXPECT_TRUE(answers(by_path));
}

TEST_F(SealHoldsTest, ARenewalDoesNotJudgeARouteThatOvertookIt) {
  take_up();
  const Location alias{.path = "/an/alias/x"};
  holds.begin_renewal(now);
  ASSERT_TRUE(notice(alias));
  ++generation;
  answer_find();
  --generation;
  answer_renewal();
  EXPECT_TRUE(answers(alias));
}

TEST_F(SealHoldsTest, FindsThatGainNothingBecomeRare) {
  int finds = 0;
  for (const Duration end = now + 10min; now < end; now += 10ms) {
    if (!notice(by_path)) continue;
    ++finds;
    answer_find(SealId::none);
    renew();
  }
  EXPECT_GT(finds, 10);
  EXPECT_LT(finds, 50);
  EXPECT_TRUE(holds.is_idle());
}

TEST_F(SealHoldsTest, ASealThatWasGivenUpRestsWithoutHoldingUpAnUnseal) {
  take_up();
  holds.give_up(seal, 1min, now);
  EXPECT_TRUE(asks_servers(by_path));
  EXPECT_TRUE(renew().empty());
  EXPECT_FALSE(notice(by_path));
  now += 1min;
  renew();
  take_up();
  EXPECT_TRUE(answers(by_path));
}

TEST_F(SealHoldsTest, AnIdleTreeIsDropped) {
  take_up();
  now += SealHolds::idle_lifetime - 1s;
  renew();
  holds.lend(seal, 1s, now);
  now += SealHolds::idle_lifetime - 1s;
  EXPECT_EQ(renew(), seals);
  now += 1s;
  EXPECT_TRUE(renew().empty());
  EXPECT_TRUE(holds.is_idle());
}

TEST_F(SealHoldsTest, TreesAreBounded) {
  for (uint64_t id = 1; id <= 2 * SealHolds::max_trees; ++id) {
    const Seals own{id};
    if (!holds.begin_find(caller, {.at = InodeId{id}}, own, now)) continue;
    wire::FindSealReplyT reply;
    reply.seal = SealId{id};
    holds.end_find(own, reply, now);
  }
  EXPECT_EQ(renew().size(), SealHolds::max_trees);
}

}  // namespace
}  // namespace spate::client
