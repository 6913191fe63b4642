#include "server/local_disk.h"

#include <gtest/gtest.h>

#include <filesystem>

#include "base/files.h"
#include "support/mutations.h"
#include "support/results.h"
#include "support/scratch_folder.h"
#include "wire/chunk_records_generated.h"
#include "wire/codec.h"

namespace spate::server {
namespace {

using namespace spate::testing;
namespace fs = std::filesystem;

class LocalDiskTest : public ::testing::Test {
 protected:
  void TearDown() override { close(); }

  Result<> open(bool use_io_uring = true) {
    close();
    loop_ = std::make_unique<io::EventLoop>("test");
    disk_ = SPATE_TRY(LocalDisk::open(*loop_, {.folder = folder_, .use_io_uring = use_io_uring}));
    return {};
  }

  void close() {
    if (loop_) loop_->stop();
    disk_.reset();
  }

  void stage(chunk::Mutation mutation, chunk::StageAs stage_as = chunk::StageAs::committed) {
    must(wait_for([&](Callback<> done) {
      loop_->post([&, done = std::move(done)]() mutable {
        disk_->store().stage(std::move(mutation), stage_as, std::move(done));
      });
    }));
  }

  std::string read(uint64_t sequence) {
    const auto read = must(wait_for<chunk::ChunkBytes>([&](Callback<chunk::ChunkBytes> done) {
      loop_->post([&, done = std::move(done)]() mutable {
        disk_->store().read(key_, version_at(sequence), 0, wire::max_chunk_bytes, std::move(done));
      });
    }));
    EXPECT_TRUE(checksums_match(wire::checksum_salt(key_), 0, read.data.span(), read.checksums));
    return std::string(read.data.view());
  }

  void make_disk_with_a_chunk() {
    must(open());
    stage(make_mutation(key_, 1, 0, 0, "abc"));
    close();
  }

  ScratchFolder scratch_;
  const std::string folder_ = scratch_ / "disk";
  const std::string label_ = folder_ + "/label";
  const wire::ChunkKey key_ = chunk_at(0);
  std::unique_ptr<io::EventLoop> loop_;
  std::unique_ptr<LocalDisk> disk_;
};

TEST_F(LocalDiskTest, KeepsItsIdentityAndChunksAcrossReopeningWithEitherEngine) {
  must(open());
  const DiskId id = disk_->id();
  EXPECT_EQ(disk_->cluster(), ClusterId::none);
  must(disk_->join(ClusterId{5}));
  std::string bytes = random_bytes(3 * mib + 5, 1);
  stage(make_mutation(key_, 1, 0, 0, bytes));

  must(open(false));
  EXPECT_EQ(disk_->id(), id);
  EXPECT_EQ(disk_->cluster(), ClusterId{5});
  EXPECT_TRUE(fails_with(disk_->join(ClusterId{6}), EINVAL, "another cluster"));
  stage(make_mutation(key_, 2, 3 * mib + 5, 4094, "edge"), chunk::StageAs::pending);

  must(open());
  EXPECT_TRUE(read(1) == bytes);
  EXPECT_TRUE(read(2) == bytes.replace(4094, 4, "edge"));
  EXPECT_EQ(must(loop_->run([&] { return disk_->store().pending_keys(); })), std::vector{key_});
}

TEST_F(LocalDiskTest, RefusesAFolderInUse) {
  must(open());
  EXPECT_TRUE(fails_with(LocalDisk::open(*loop_, {.folder = folder_}), EBUSY, folder_));
}

TEST_F(LocalDiskTest, RefusesSomeoneElsesFolderUntouched) {
  must(make_folders(folder_));
  must(replace_file(folder_ + "/thesis", "words"));
  EXPECT_TRUE(fails_with(open(), ENOTEMPTY, folder_));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_), fs::directory_iterator()), 1);
}

TEST_F(LocalDiskTest, TakesAFreshFileSystemAndACrashBeforeTheFirstLabelForEmpty) {
  must(make_folders(folder_ + "/lost+found"));
  must(replace_file(label_ + ".new", "torn"));
  EXPECT_TRUE(open());
}

TEST_F(LocalDiskTest, FinishesAnInterruptedCreation) {
  must(make_folders(folder_ + "/index"));
  wire::DiskLabelT label;
  label.disk = DiskId{9};
  label.unfinished = true;
  must(replace_file(label_, wire::encode_record(label)));
  must(open());
  EXPECT_EQ(disk_->id(), DiskId{9});
  close();
  fs::remove_all(folder_ + "/index");
  EXPECT_FALSE(open());
}

TEST_F(LocalDiskTest, RefusesALabelThatIsDamagedOrNewer) {
  make_disk_with_a_chunk();
  std::string stored = must(read_small_file(label_, kib));
  stored[4] = 99;  // The envelope's format, after its checksum.
  must(replace_file(label_, stored));
  EXPECT_TRUE(fails_with(open(), EBADMSG, label_));

  const uint32_t checksum = crc32c(std::as_bytes(std::span(stored)).subspan(4));
  std::memcpy(stored.data(), &checksum, sizeof checksum);
  must(replace_file(label_, stored));
  EXPECT_TRUE(fails_with(open(), EPROTONOSUPPORT, "format 99"));
  EXPECT_EQ(must(read_small_file(label_, kib)), stored);
}

TEST_F(LocalDiskTest, DoesNotAppearEmptyWithoutItsIndex) {
  make_disk_with_a_chunk();
  fs::remove_all(folder_ + "/index");
  EXPECT_TRUE(fails_with(open(), EBADMSG, "index"));
  EXPECT_FALSE(fs::exists(folder_ + "/index"));
}

TEST_F(LocalDiskTest, DoesNotOpenWithADataFileShortOrMissing) {
  make_disk_with_a_chunk();
  fs::resize_file(folder_ + "/data-0000", 0);
  EXPECT_TRUE(fails_with(open(), EBADMSG, "data-0000 is cut short"));
  fs::remove(folder_ + "/data-0000");
  EXPECT_TRUE(fails_with(open(), ENOENT, "data-0000"));
}

}  // namespace
}  // namespace spate::server
