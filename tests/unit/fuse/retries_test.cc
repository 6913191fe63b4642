#include "fuse/retries.h"

#include <gtest/gtest.h>

namespace spate::fuse {
namespace {

class ACallSentBack : public ::testing::Test {
 protected:
  ACallSentBack() { retries.expect(thread, inode); }

  const pid_t thread = 100;
  const InodeId inode{8};
  Retries retries;
};

TEST_F(ACallSentBack, ExcusesOneRequestOfItsThread) {
  EXPECT_FALSE(retries.take(thread + 1, inode));
  EXPECT_TRUE(retries.take(thread, inode));
  EXPECT_FALSE(retries.take(thread, inode));
}

TEST_F(ACallSentBack, ExcusesNoLaterCallIfItsNameIsGone) {
  retries.on_failed_lookup(thread);
  EXPECT_FALSE(retries.take(thread, inode));
}

TEST_F(ACallSentBack, OutlastsAMissingSecondNameOnlyAsALink) {
  const auto miss_second_name = [this] {
    retries.expect(thread, inode);
    retries.on_lookup(thread, {.id = inode, .kind = wire::FileKind::file});
    retries.on_failed_lookup(thread);
  };
  miss_second_name();
  EXPECT_TRUE(retries.take_link(thread, inode));
  miss_second_name();
  EXPECT_FALSE(retries.take(thread, inode));
  miss_second_name();
  retries.on_failed_lookup(thread);
  EXPECT_FALSE(retries.take_link(thread, inode));
}

}  // namespace
}  // namespace spate::fuse
