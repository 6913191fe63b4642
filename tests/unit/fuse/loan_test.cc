#include "fuse/loan.h"

#include <gtest/gtest.h>

namespace spate::fuse {
namespace {

TEST(Loan, EndsInTheKernelBeforeItRunsOutHoweverLongTheAnswerTook) {
  const Loan loan{TimePoint(1h), SealId{5}, 10s};
  EXPECT_EQ(loan.seconds_left(loan.asked_at), 9.5);
  EXPECT_EQ(loan.seconds_left(loan.asked_at + 4s), 5.5);
  EXPECT_EQ(loan.seconds_left(loan.asked_at + 9s), std::nullopt);
}

TEST(Loan, CoversOnlyInodesUnderItsSeal) {
  const Loan loan{TimePoint(1h), SealId{5}, 10s};
  wire::InodeT inode;
  inode.seals = {4};
  EXPECT_EQ(loan.seconds_left(inode, loan.asked_at), std::nullopt);
  inode.seals.push_back(5);
  EXPECT_EQ(loan.seconds_left(inode, loan.asked_at), 9.5);
}

}  // namespace
}  // namespace spate::fuse
