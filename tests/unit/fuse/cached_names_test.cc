#include "fuse/cached_names.h"

#include <gtest/gtest.h>

namespace spate::fuse {
namespace {

class NamesInTheKernel : public ::testing::Test {
 protected:
  NamesInTheKernel() { EXPECT_TRUE(names.admit(file(first), x, start)); }

  static wire::InodeT file(InodeId id, int64_t ctime_ns = 1) {
    wire::InodeT inode;
    inode.id = id;
    inode.ctime_ns = ctime_ns;
    return inode;
  }

  const InodeId first{8};
  const InodeId second{9};
  const client::Location x{InodeId::root, "x"};
  const client::Location y{InodeId::root, "y"};
  const TimePoint start = TimePoint(1h);
  CachedNames names;
};

TEST_F(NamesInTheKernel, AreOneForEachInodeUntilThatOneExpires) {
  EXPECT_FALSE(names.admit(file(first), y, start + 1s));
  EXPECT_TRUE(names.admit(file(first), x, start + 1s));
  EXPECT_EQ(names.find(first, start + CachedNames::lifetime), x);
  EXPECT_TRUE(names.admit(file(first), y, start + 1s + CachedNames::lifetime));
}

TEST_F(NamesInTheKernel, StayForCallsUnderWayWhenTheNameComesToMeanAnotherInode) {
  EXPECT_TRUE(names.admit(file(second), x, start));
  names.on_renamed(x, y, client::Rename::replace);
  EXPECT_EQ(names.find(first, start), x);
  EXPECT_EQ(names.find(second, start), y);
}

TEST_F(NamesInTheKernel, FollowTheMountsOwnChanges) {
  EXPECT_TRUE(names.admit(file(second), y, start));
  names.on_renamed(x, y, client::Rename::exchange);
  EXPECT_EQ(names.find(first, start), y);
  EXPECT_EQ(names.find(second, start), x);
  names.on_removed(y);
  EXPECT_EQ(names.find(first, start), std::nullopt);
}

TEST_F(NamesInTheKernel, TellASecondLinkFromARename) {
  EXPECT_FALSE(names.may_have_moved(file(first), y, start));
  EXPECT_FALSE(names.may_have_moved(file(first, 2), x, start));
  EXPECT_TRUE(names.may_have_moved(file(first, 2), y, start));
  EXPECT_FALSE(names.may_have_moved(file(first, 2), y, start + CachedNames::lifetime));
}

TEST_F(NamesInTheKernel, AreBounded) {
  size_t admitted = 1;
  while (names.admit(file(InodeId{100 + admitted}), x, start)) ++admitted;
  EXPECT_EQ(admitted, CachedNames::max_names);
  EXPECT_TRUE(names.admit(file(second), y, start + CachedNames::lifetime));
}

}  // namespace
}  // namespace spate::fuse
