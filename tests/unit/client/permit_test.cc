#include "client/buffered_file.h"
#include "client/context.h"
#include "client/file_state.h"
#include "client/holes.h"
#include "support/results.h"

namespace spate::client {
namespace {

// A file of a client whose threads have stopped, so that nothing is sent.
class Permits : public ::testing::Test {
 protected:
  Permits() {
    context.data.stop();
    context.session.stop();
    wire::OpenReplyT opened;
    opened.inode = std::make_unique<wire::InodeT>();
    opened.inode->id = InodeId{5};
    opened.inode->layout.mutate_chunk_bytes(1 * mib);
    opened.inode->layout.mutate_stripe_width(1);
    opened.grant = std::make_unique<wire::GrantT>();
    file = std::make_shared<File>(context, opened, std::vector{ChainId{1}});
  }

  const std::vector<std::byte> bytes = std::vector<std::byte>(100);
  const Options options;
  const io::ClusterKey key{"a key that is never used"};
  Context context{options, key};
  std::shared_ptr<File> file;
};

TEST_F(Permits, AWriteThatLostItsLockWhileItWaitedForMemoryIsNotBuffered) {
  BufferedFile opening(file, /*read_ahead=*/false);
  opening.set_permit([this]() -> Result<> {
    if (context.memory.used_bytes() == 0) return {};
    return fail(EIO, "lost");
  });
  EXPECT_TRUE(testing::fails_with(opening.write(0, bytes), EIO, "lost"));
  EXPECT_EQ(file->state().last_ticket(), 0);
  EXPECT_EQ(context.memory.used_bytes(), 0);
}

TEST_F(Permits, AWriteThatLostItsLockDoesNotJoinTheBufferOfAnotherOpening) {
  BufferedFile sound(file, /*read_ahead=*/false);
  BufferedFile lost(file, /*read_ahead=*/false);
  lost.set_permit([]() -> Result<> { return fail(EIO, "lost"); });
  EXPECT_TRUE(sound.write(0, bytes));
  EXPECT_TRUE(testing::fails_with(lost.write(bytes.size(), bytes), EIO, "lost"));
  EXPECT_EQ(file->inode().length, bytes.size());
}

TEST_F(Permits, TheDroppingOfAFilesWritesWaitsForItsPunches) {
  bool dropped = false;
  const Permit lose_lock = [&]() -> Result<> {
    file->state().when_published(file->state().last_ticket(),
                                 [&](const Result<>&) { dropped = true; });
    EXPECT_FALSE(dropped);
    return fail(EIO, "lost");
  };
  EXPECT_TRUE(testing::fails_with(punch_chunks(*file, {{0, 100}}, lose_lock), EIO, "lost"));
  EXPECT_TRUE(dropped);
}

}  // namespace
}  // namespace spate::client
