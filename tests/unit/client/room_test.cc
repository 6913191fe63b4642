#include "client/room.h"

#include <gtest/gtest.h>

namespace spate::client {
namespace {

class QuotaRoom : public ::testing::Test {
 protected:
  using enum Room::Verdict;
  static constexpr InodeId tree{5};
  static constexpr TimePoint now{10s};

  QuotaRoom() {
    one.hear(tree, 100, now);
    other.hear(tree, 100, now);
  }

  QuotaTrees trees;
  Room one{trees};
  Room other{trees};
};

TEST_F(QuotaRoom, TheFilesOfATreeShareIt) {
  EXPECT_EQ(one.claim(60, now), fits);
  EXPECT_EQ(other.claim(41, now), too_large);
  one.track(0, 60);
  one.release();
  EXPECT_EQ(other.claim(41, now), too_large);
  one.track(60, 60);
  EXPECT_EQ(other.claim(41, now), too_large);
  one.hear(tree, 40, now);
  EXPECT_EQ(other.claim(40, now), fits);
}

TEST_F(QuotaRoom, AFailedWriteOrAClosedFileGivesItBack) {
  EXPECT_EQ(one.claim(100, now), fits);
  one.release();
  {
    Room closed(trees);
    closed.hear(tree, 100, now);
    closed.track(0, 100);
    EXPECT_EQ(other.claim(1, now), too_large);
  }
  EXPECT_EQ(other.claim(100, now), fits);
}

TEST_F(QuotaRoom, OnlyGrowthNeedsRecentWordOfIt) {
  one.track(500, 500);
  one.hear(tree, 0, now);
  EXPECT_EQ(one.claim(500, now + 1s), fits);
  EXPECT_EQ(one.claim(501, now + 1s), unsure);
  EXPECT_EQ(one.claim(501, now), too_large);
}

TEST_F(QuotaRoom, GrowthFollowsAFileToAnotherTreeOrOutOfAnyQuota) {
  one.track(0, 100);
  one.hear(InodeId{6}, 150, now);
  EXPECT_EQ(other.claim(100, now), fits);
  EXPECT_EQ(one.claim(151, now), too_large);
  one.hear(InodeId{6}, std::nullopt, now);
  EXPECT_EQ(one.claim(UINT64_MAX, now + 1h), fits);
}

}  // namespace
}  // namespace spate::client
