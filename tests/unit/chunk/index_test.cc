// The contract of an Index, on RocksDB and in memory; then what damage to RocksDB's files does.
#include <gtest/gtest.h>

#include <filesystem>

#include "base/files.h"
#include "io/event_loop.h"
#include "kv/rocksdb/embedded_index.h"
#include "support/memory_index.h"
#include "support/mutations.h"
#include "support/results.h"
#include "support/scratch_folder.h"

namespace spate::kv {
namespace {

using namespace spate::testing;

class EmbeddedIndexTest : public ::testing::Test {
 protected:
  void SetUp() override { must(open(true)); }
  void TearDown() override { loop_.stop(); }

  Result<> open(bool create = false) {
    index_.reset();
    index_ = SPATE_TRY(open_embedded_index({.folder = folder_.path(),
                                            .create = create,
                                            .post = [this](Task t) { loop_.post(std::move(t)); }}));
    return {};
  }

  void write(Index::Batch batch) {
    must(wait_for([&](Callback<> done) {
      loop_.post([&, done = std::move(done)]() mutable {
        index_->write(std::move(batch), std::move(done));
      });
    }));
  }

  // Leaves two batches in the log, and returns its path.
  std::string write_two_and_close() {
    write({{"first", random_bytes(1000, 1)}});
    must(open());
    write({{"second", random_bytes(1000, 2)}});
    write({{"third", random_bytes(1000, 3)}});
    index_.reset();
    return last_file(".log");
  }

  std::string last_file(const std::string& extension) {
    std::string last;
    for (const auto& entry : std::filesystem::directory_iterator(folder_.path())) {
      if (entry.path().extension() == extension) last = std::max(last, entry.path().string());
    }
    return last;
  }

  static std::string contents_of(const std::string& path) {
    return must(read_small_file(path, mib));
  }
  static void flip_byte(const std::string& path, size_t offset) {
    std::string bytes = contents_of(path);
    bytes.at(offset) ^= 1;
    must(replace_file(path, bytes));
  }

  ScratchFolder folder_;
  io::EventLoop loop_{"test"};
  std::unique_ptr<Index> index_;
};

class IndexTest : public EmbeddedIndexTest, public ::testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    if (GetParam() == "rocksdb") return EmbeddedIndexTest::SetUp();
    index_ = std::make_unique<MemoryIndex>(loop_);
  }
};

TEST_P(IndexTest, AppliesABatchInOrder) {
  write({{"a", "1"}, {"a", std::nullopt}, {"b", std::nullopt}, {"b", "2"}, {"c", ""}});
  EXPECT_EQ(must(index_->get("a")), std::nullopt);
  EXPECT_EQ(must(index_->get("b")), "2");
  EXPECT_EQ(must(index_->get("c")), "");
}

TEST_P(IndexTest, ScansAHalfOpenRangeInByteOrderUntilToldToStop) {
  write({{"a", "0"}, {"b\xff", "3"}, {"b", "1"}, {"b\x01", "2"}, {"c", "4"}});
  const auto scan = [&](std::string_view begin, std::string_view end, size_t limit) {
    std::string values;
    must(index_->scan(begin, end, [&](auto, std::string_view value) -> Result<bool> {
      values += value;
      return values.size() < limit;
    }));
    return values;
  };
  EXPECT_EQ(scan("b", "c", 9), "123");
  EXPECT_EQ(scan("a", "z", 2), "01");
  EXPECT_EQ(scan("c", "b", 9), "");
  EXPECT_TRUE(fails_with(
      index_->scan("a", "z", [](auto, auto) -> Result<bool> { return fail(EIO, "no"); }), EIO));
}

INSTANTIATE_TEST_SUITE_P(All, IndexTest, ::testing::Values("rocksdb", "memory"),
                         [](const auto& info) { return info.param; });

TEST_F(EmbeddedIndexTest, WritesItsLogAheadSoThatASyncNeedNotGrowIt) {
  write({{"first", "1"}});
  const std::string log = last_file(".log");
  const uintmax_t size = std::filesystem::file_size(log);
  for (int i = 0; i < 50; ++i) write({{std::to_string(i), random_bytes(1000, i)}});
  EXPECT_EQ(std::filesystem::file_size(log), size);

  // As a crash would leave it, with the zeros.
  const std::string with_zeros = contents_of(log);
  index_.reset();
  must(replace_file(log, with_zeros));
  must(open());
  EXPECT_EQ(must(index_->get("49")), random_bytes(1000, 49));
}

TEST_F(EmbeddedIndexTest, RefusesALogDamagedInTheMiddleAndLeavesItAlone) {
  const std::string log = write_two_and_close();
  flip_byte(log, 500);
  EXPECT_TRUE(fails_with(open(), EBADMSG));
  flip_byte(log, 500);
  must(open());
  EXPECT_EQ(must(index_->get("third")), random_bytes(1000, 3));
}

TEST_F(EmbeddedIndexTest, RefusesALogWithAPageOfZerosInTheMiddleAndLeavesItAlone) {
  // Each takes 1 KiB of the log, so that the zeros cut no record in two.
  for (int i = 100; i < 200; ++i) write({{std::to_string(i), random_bytes(998, i)}});
  index_.reset();
  const std::string log = last_file(".log");
  const std::string whole = contents_of(log);
  for (size_t offset = 0; offset < 96 * kib; offset += 4 * kib) {
    must(replace_file(log, std::string(whole).replace(offset, 4 * kib, 4 * kib, '\0')));
    ASSERT_TRUE(fails_with(open(), EBADMSG)) << offset;
  }
  must(replace_file(log, whole));
  must(open());
  EXPECT_EQ(must(index_->get("150")), random_bytes(998, 150));
}

TEST_F(EmbeddedIndexTest, ForgivesAnUnacknowledgedBatchThatLacksAnyOfItsPagesAmongTheZeros) {
  for (size_t lost = 0; lost < 100 * kib; lost += 4 * kib) {
    SCOPED_TRACE(lost);
    write({{"kept", std::to_string(lost)}});
    const std::string log = last_file(".log");
    const std::string witness = contents_of(folder_ / "witness");
    const std::string before = contents_of(log);
    write({{"torn", random_bytes(100 * kib, 1)}});
    std::string after = contents_of(log);
    index_.reset();
    must(replace_file(folder_ / "witness", witness));
    must(replace_file(log, after.replace(lost, 4 * kib, before, lost, 4 * kib)));

    must(open());
    EXPECT_EQ(must(index_->get("kept")), std::to_string(lost));
    EXPECT_EQ(must(index_->get("torn")), std::nullopt);
  }
}

TEST_F(EmbeddedIndexTest, RefusesALogThatLostAnAcknowledgedBatch) {
  std::filesystem::resize_file(write_two_and_close(), 1500);
  EXPECT_TRUE(fails_with(open(), EBADMSG, "acknowledged"));
  EXPECT_TRUE(fails_with(open(), EBADMSG, "acknowledged"));
}

TEST_F(EmbeddedIndexTest, RefusesToOpenWithoutItsLog) {
  std::filesystem::remove(write_two_and_close());
  EXPECT_TRUE(fails_with(open(), EBADMSG));
}

TEST_F(EmbeddedIndexTest, ADamagedTableIsAnErrorAndNotAMissingKey) {
  write_two_and_close();
  flip_byte(last_file(".sst"), 500);
  const Result<> opened = open();
  EXPECT_TRUE(opened ? fails_with(index_->get("first"), EBADMSG) : fails_with(opened, EBADMSG));
}

TEST_F(EmbeddedIndexTest, ForgivesATornBatchThatWasNeverAcknowledged) {
  for (const bool is_short : {true, false}) {
    write({{"kept", "yes"}});
    must(open());
    const std::string witness = contents_of(folder_ / "witness");
    write({{"torn", random_bytes(1000, 1)}});
    index_.reset();
    must(replace_file(folder_ / "witness", witness));
    const std::string log = last_file(".log");
    is_short ? std::filesystem::resize_file(log, 500) : flip_byte(log, 500);

    must(open());
    EXPECT_EQ(must(index_->get("kept")), "yes");
    EXPECT_EQ(must(index_->get("torn")), std::nullopt);
  }
}

}  // namespace
}  // namespace spate::kv
