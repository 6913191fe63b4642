#include "server/local_disk.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <thread>

#include "base/files.h"
#include "chunk/records.h"
#include "kv/rocksdb/embedded_index.h"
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

  // The first of a new disk, which is the first write to its index.
  void await_checkpoint() {
    const TimePoint deadline = loop_->now() + 1min;
    while (fs::file_size(index_file(".log")) == 0) {
      ASSERT_LT(loop_->now(), deadline);
      std::this_thread::sleep_for(5ms);
    }
  }

  DiskId make_disk_with_a_chunk() {
    close();
    fs::remove_all(folder_);
    must(open());
    must(disk_->join(ClusterId{5}));
    stage(make_mutation(key_, 1, 0, 0, "abc"));
    await_checkpoint();
    must(open());  // Moves the record from the index's log to a table.
    const DiskId id = disk_->id();
    close();
    return id;
  }

  void expect_replaced(DiskId old_id) {
    EXPECT_NE(disk_->id(), old_id);
    EXPECT_EQ(disk_->cluster(), ClusterId{5});
    EXPECT_EQ(disk_->set_aside(), std::vector{old_id});
    EXPECT_FALSE(must(loop_->run([&] { return disk_->store().find(key_); })).latest());
  }

  std::string remains_of(DiskId id) const {
    return fmt::format("{}/damaged-{:016x}", folder_, raw(id));
  }

  std::string index_file(std::string_view part_of_name) const {
    for (const auto& entry : fs::directory_iterator(folder_ + "/index")) {
      if (entry.path().filename().string().contains(part_of_name)) return entry.path();
    }
    ADD_FAILURE() << "the index has no " << part_of_name;
    return {};
  }

  void set_in_index(std::string key, std::string value) {
    close();
    const auto index = must(
        kv::open_embedded_index({.folder = folder_ + "/index", .post = [](Task task) { task(); }}));
    must(wait_for([&](Callback<> done) { index->write({{key, value}}, std::move(done)); }));
  }

  static std::string in_newer_format(std::string stored) {
    stored[4] = 99;  // The envelope's format, after its checksum.
    const uint32_t checksum = crc32c(std::as_bytes(std::span(stored)).subspan(4));
    std::memcpy(stored.data(), &checksum, sizeof checksum);
    return stored;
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
  must(open());
  EXPECT_NE(disk_->id(), DiskId{9});
}

TEST_F(LocalDiskTest, GivesAJournalToADiskWithoutOneAndThenShutsOutOlderReleases) {
  wire::DiskLabelT label;
  label.disk = make_disk_with_a_chunk();
  must(replace_file(label_, wire::encode_record(label)));
  fs::remove(folder_ + "/journal-witness");
  fs::resize_file(folder_ + "/journal", 100);  // An earlier attempt was interrupted.
  must(open());
  EXPECT_EQ(disk_->id(), label.disk);
  EXPECT_EQ(read(1), "abc");
  EXPECT_TRUE(fails_with(
      wire::decode_record<wire::DiskLabelT>(must(read_small_file(label_, kib)), "the label"),
      EPROTONOSUPPORT));
}

TEST_F(LocalDiskTest, RefusesALabelThatIsDamagedOrNewer) {
  make_disk_with_a_chunk();
  std::string stored = must(read_small_file(label_, kib));
  must(replace_file(label_, stored + "?"));
  EXPECT_TRUE(fails_with(open(), EBADMSG, label_));

  stored = in_newer_format(stored);
  must(replace_file(label_, stored));
  EXPECT_TRUE(fails_with(open(), EPROTONOSUPPORT, "format 99, but this spate reads up to 2"));
  EXPECT_EQ(must(read_small_file(label_, kib)), stored);
}

TEST_F(LocalDiskTest, StartsAsANewDiskOfTheSameClusterWhateverFileIsLostOrDamaged) {
  const std::vector<std::function<void()>> damages = {
      [&] { fs::remove_all(folder_ + "/index"); },
      [&] { fs::remove(folder_ + "/data-0000"); },
      [&] { fs::resize_file(folder_ + "/data-0000", 0); },
      [&] { fs::remove(folder_ + "/journal"); },
      [&] { fs::resize_file(folder_ + "/journal", mib); },
      [&] { fs::remove(folder_ + "/journal-witness"); },
      [&] { must(replace_file(folder_ + "/journal-witness", random_bytes(40, 1))); },
      [&] { fs::remove(index_file("CURRENT")); },
      [&] { fs::remove(index_file("MANIFEST")); },
      [&] { fs::remove(index_file("witness")); },
      [&] { fs::remove(index_file(".sst")); },
      [&] { fs::resize_file(index_file(".sst"), 100); },
      [&] { must(replace_file(index_file("MANIFEST"), random_bytes(200, 1))); }};
  for (size_t i = 0; i < damages.size(); ++i) {
    SCOPED_TRACE(i);
    const DiskId old_id = make_disk_with_a_chunk();
    damages[i]();
    must(open());
    expect_replaced(old_id);
    must(disk_->discard(old_id));
  }
}

TEST_F(LocalDiskTest, KeepsWhatItSetAsideUntilToldToDiscardIt) {
  const DiskId old_id = make_disk_with_a_chunk();
  fs::remove_all(folder_ + "/index");
  must(open());
  const DiskId new_id = disk_->id();
  must(open());
  EXPECT_EQ(disk_->id(), new_id);
  must(disk_->discard(new_id));
  expect_replaced(old_id);
  EXPECT_GE(fs::file_size(remains_of(old_id) + "/data-0000"), block_bytes);

  must(disk_->discard(old_id));
  must(disk_->discard(old_id));
  EXPECT_TRUE(disk_->set_aside().empty());
  EXPECT_FALSE(fs::exists(remains_of(old_id)));
}

TEST_F(LocalDiskTest, FinishesSettingAsideAfterACrashAndLeavesADiskThatCanBeTriedAgain) {
  const DiskId old_id = make_disk_with_a_chunk();
  must(make_folders(remains_of(old_id)));
  fs::rename(folder_ + "/data-0000", remains_of(old_id) + "/data-0000");
  must(open());
  expect_replaced(old_id);

  close();
  fs::rename(remains_of(old_id), scratch_ / "rescued");
  fs::remove_all(folder_);
  fs::rename(scratch_ / "rescued", folder_);
  must(open());
  EXPECT_EQ(disk_->id(), old_id);
  EXPECT_EQ(read(1), "abc");
}

TEST_F(LocalDiskTest, RebuildsAtTheNextStartAfterFindingADamagedRecord) {
  const DiskId old_id = make_disk_with_a_chunk();
  set_in_index(chunk::chunk_key(chunk::Range::committed, key_), "not a record");
  must(open());
  EXPECT_EQ(disk_->id(), old_id);
  EXPECT_TRUE(fails_with(loop_->run([&] { return disk_->store().find(key_); }), EBADMSG));
  EXPECT_TRUE(disk_->set_aside().empty());
  must(open());
  expect_replaced(old_id);
}

TEST_F(LocalDiskTest, SetsNothingAsideForANewerFormatOrAFileThatCannotBeOpened) {
  const DiskId id = make_disk_with_a_chunk();
  // Unlike a lack of permission, a symlink to itself also stops root.
  for (const std::string& path : {folder_ + "/data-0000", folder_ + "/index", index_file("CURRENT"),
                                  index_file("witness"), index_file(".sst")}) {
    SCOPED_TRACE(path);
    fs::rename(path, scratch_ / "held");
    fs::create_symlink(path, path);
    EXPECT_FALSE(open());
    fs::remove(path);
    fs::rename(scratch_ / "held", path);
  }
  must(open());
  EXPECT_EQ(read(1), "abc");

  set_in_index(chunk::range_begin(chunk::Range::sequence),
               in_newer_format(wire::encode_record(wire::SequenceRecordT{})));
  EXPECT_TRUE(fails_with(open(), EPROTONOSUPPORT));
  EXPECT_FALSE(fs::exists(remains_of(id)));
}

}  // namespace
}  // namespace spate::server
