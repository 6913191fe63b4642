// The contract of a Disk, on io_uring, on threads and in memory; then what only files can show.
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <filesystem>

#include "io/disk_engine.h"
#include "io/fan_in.h"
#include "io/file_disk.h"
#include "support/memory_disk.h"
#include "support/mutations.h"
#include "support/results.h"
#include "support/scratch_folder.h"

namespace spate::io {
namespace {

using namespace spate::testing;

constexpr uint64_t page = Buffer::page_bytes;
constexpr uint64_t segment_bytes = 8 * mib;

class DiskTest : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { open(); }
  void TearDown() override { close(); }

  void open() {
    loop_ = std::make_unique<EventLoop>("test");
    if (GetParam() == "memory") {
      disk_ = std::make_unique<MemoryDisk>(*loop_);
      return;
    }
    auto disk = must(FileDisk::open(*loop_, {.folder = folder_.path(),
                                             .create = true,
                                             .use_io_uring = GetParam() == "io_uring",
                                             .segment_bytes = segment_bytes}));
    if (!disk->method().starts_with(GetParam())) GTEST_SKIP() << disk->method();
    disk_ = std::move(disk);
  }

  void close() {
    loop_->stop();
    disk_.reset();
  }

  Result<> run(std::function<void(Callback<>)> start) {
    return wait_for([&](Callback<> done) {
      loop_->post([start, done = std::move(done)]() mutable { start(std::move(done)); });
    });
  }
  Result<> reserve(uint64_t offset, uint64_t length) {
    return run([&](Callback<> done) { disk_->reserve(offset, length, std::move(done)); });
  }
  Result<> discard(uint64_t offset, uint64_t length) {
    return run([&](Callback<> done) { disk_->discard(offset, length, std::move(done)); });
  }
  Result<> write(uint64_t offset, const std::vector<Buffer>& parts) {
    return run([&](Callback<> done) { disk_->write(offset, parts, std::move(done)); });
  }
  Result<> sync() {
    return run([&](Callback<> done) { disk_->sync(std::move(done)); });
  }
  Result<std::string> read(uint64_t offset, size_t length) {
    const Buffer into = Buffer::allocate_pages(length);
    SPATE_TRY(run([&](Callback<> done) { disk_->read(offset, into, std::move(done)); }));
    return std::string(into.view());
  }

  ScratchFolder folder_;
  std::unique_ptr<EventLoop> loop_;
  std::unique_ptr<Disk> disk_;
};

TEST_P(DiskTest, ReadsBackAGatheredWriteAcrossSegments) {
  must(reserve(0, 2 * segment_bytes));
  const std::string first = random_bytes(page, 1);
  const std::string second = random_bytes(4 * page, 2);
  must(write(segment_bytes - 2 * page, {in_pages(first), in_pages(second)}));
  must(sync());
  EXPECT_TRUE(must(read(segment_bytes - 2 * page, 5 * page)) == first + second);
  EXPECT_TRUE(must(read(segment_bytes, page)) == second.substr(page, page));
}

TEST_P(DiskTest, WritesMorePartsThanOneSystemCallTakes) {
  must(reserve(0, segment_bytes));
  const Buffer bytes = in_pages(random_bytes(1500 * page, 3));
  std::vector<Buffer> parts;
  for (size_t at = 0; at < bytes.size(); at += page) parts.push_back(bytes.slice(at, page));
  must(write(page, parts));
  EXPECT_TRUE(must(read(page, bytes.size())) == bytes.view());
}

TEST_P(DiskTest, FinishesFarMoreOperationsThanItsDepth) {
  must(reserve(0, segment_bytes));
  const Buffer bytes = in_pages(random_bytes(segment_bytes, 4));
  must(write(0, {bytes}));
  const Buffer into = Buffer::allocate_pages(bytes.size());
  must(run([&](Callback<> done) {
    FanIn all(*loop_, std::move(done));
    for (size_t at = 0; at < into.size(); at += page) {
      disk_->read(at, into.slice(at, page), all.branch());
    }
  }));
  EXPECT_TRUE(into.view() == bytes.view());
}

TEST_P(DiskTest, NeverCompletesInsideTheCall) {
  bool returned = false;
  must(run([&](Callback<> done) {
    disk_->sync([&, done = std::move(done)](Result<> result) mutable {
      EXPECT_TRUE(returned);
      done(std::move(result));
    });
    returned = true;
  }));
}

TEST_P(DiskTest, ReservingAndDiscardingLeaveOtherBytesAlone) {
  must(reserve(0, 3 * mib));
  const std::string bytes = random_bytes(3 * mib, 5);
  must(write(0, {in_pages(bytes)}));
  must(discard(mib, mib));
  must(reserve(0, 4 * mib));
  EXPECT_TRUE(must(read(0, mib)) == bytes.substr(0, mib));
  EXPECT_TRUE(must(read(2 * mib, mib)) == bytes.substr(2 * mib));
  EXPECT_EQ(disk_->size_bytes(), 4 * mib);
  EXPECT_TRUE(disk_->check_present(0, 4 * mib));
  EXPECT_FALSE(disk_->check_present(0, 5 * mib));
}

INSTANTIATE_TEST_SUITE_P(All, DiskTest, ::testing::Values("io_uring", "threads", "memory"),
                         [](const auto& info) { return info.param; });

using FileDiskTest = DiskTest;

TEST_P(FileDiskTest, KeepsItsBytesWhenClosedWithReadsUnderWay) {
  must(reserve(segment_bytes, segment_bytes));
  const std::string bytes = random_bytes(mib, 6);
  must(write(segment_bytes, {in_pages(bytes)}));
  must(sync());
  must(run([&](Callback<> done) {
    for (int i = 0; i < 400; ++i) {
      disk_->read(segment_bytes, Buffer::allocate_pages(64 * kib), [](Result<>) {});
    }
    loop_->post([done = std::move(done)]() mutable { done({}); });
  }));
  close();
  open();
  EXPECT_EQ(disk_->size_bytes(), 2 * segment_bytes);
  EXPECT_TRUE(must(read(segment_bytes, mib)) == bytes);
}

TEST_P(FileDiskTest, DiscardGivesSpaceBackToTheHost) {
  must(reserve(0, segment_bytes));
  must(write(0, {in_pages(random_bytes(segment_bytes, 7))}));
  must(discard(0, segment_bytes));
  struct stat status{};
  ASSERT_EQ(stat((folder_ / "data-0000").c_str(), &status), 0);
  EXPECT_LT(status.st_blocks * 512, mib);
}

TEST_P(FileDiskTest, AReadPastTheEndOfAFileFailsRatherThanComingUpShort) {
  must(reserve(0, mib));
  std::filesystem::resize_file(folder_ / "data-0000", 2 * page);
  EXPECT_TRUE(fails_with(read(0, 4 * page), EIO, "data-0000 ends early"));
  EXPECT_TRUE(fails_with(read(segment_bytes, page), EIO, "no data file"));
}

INSTANTIATE_TEST_SUITE_P(Files, FileDiskTest, ::testing::Values("io_uring", "threads"),
                         [](const auto& info) { return info.param; });

TEST(FileOperation, ResumesAShortOrInterruptedWriteWhereItStopped) {
  const SegmentFile file{.path = "data"};
  FileOperation write{.kind = FileOperation::Kind::write,
                      .file = &file,
                      .offset = 100,
                      .parts = {Buffer::copy_of("abc"), Buffer::copy_of("defg")}};
  EXPECT_FALSE(write.advance(-EAGAIN).has_value());
  EXPECT_FALSE(write.advance(4).has_value());
  EXPECT_EQ(write.offset, 104U);
  ASSERT_EQ(write.parts.size(), 1U);
  EXPECT_EQ(write.parts[0].view(), "efg");
  EXPECT_TRUE(fails_with(write.advance(-ENOSPC).value(), ENOSPC, "cannot write data"));
  EXPECT_TRUE(write.advance(3).value());
}

}  // namespace
}  // namespace spate::io
