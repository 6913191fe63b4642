#include "chunk/shared_reads.h"

#include <gtest/gtest.h>

#include "support/memory_chunk_store.h"
#include "support/mutations.h"

namespace spate::chunk {
namespace {

using namespace spate::testing;

class SharedReadsTest : public ::testing::Test {
 protected:
  static constexpr uint32_t length = 15 * block_bytes + 100;

  SharedReadsTest() {
    for (uint32_t index = 0; index < 20; ++index) put(index, 1);
  }

  static std::string contents(uint32_t index, uint64_t sequence) {
    return random_bytes(length, index + 100 * sequence);
  }

  void put(uint32_t index, uint64_t sequence) {
    must(memory_.stage(make_mutation(chunk_at(index), sequence, 0, 0, contents(index, sequence)),
                       StageAs::committed));
    memory_.settle();
  }

  // Counts the read as right or wrong, once it is over.
  void start(uint32_t index, uint64_t sequence = 1, uint32_t offset = 0, uint32_t size = length) {
    reads_.read(chunk_at(index), version_at(sequence), offset, size,
                [=, this](Result<ChunkBytes> read) {
                  const bool is_right =
                      read && read->data.view() == contents(index, sequence).substr(offset, size) &&
                      checksums_match(wire::checksum_salt(chunk_at(index)), offset,
                                      read->data.span(), read->checksums);
                  ++(is_right ? right_ : wrong_);
                });
  }

  void read(uint32_t index, uint64_t sequence = 1) {
    start(index, sequence);
    scheduler_.advance();
  }

  ManualScheduler scheduler_;
  MemoryChunkStore memory_{scheduler_};
  SharedReads reads_{memory_.store(), 256 * kib};
  size_t right_ = 0;
  size_t wrong_ = 0;
};

TEST_F(SharedReadsTest, ReadsOfTheSameBlocksShareOneDiskReadDuringItAndAfter) {
  for (int round = 0; round < 2; ++round) {
    for (uint32_t i = 0; i < 100; ++i) start(0, 1, i * 301, length - i * 600);
    scheduler_.advance();
  }
  EXPECT_EQ(right_, 200U);
  EXPECT_EQ(memory_.disk().reads, 1U);
  EXPECT_EQ(reads_.store_reads(), 1U);
}

TEST_F(SharedReadsTest, AStreamDoesNotDisplaceWhatIsAskedForAgain) {
  read(0);
  read(0);
  for (int pass = 0; pass < 2; ++pass) {
    for (uint32_t index = 1; index < 20; ++index) read(index);
  }
  read(0);
  EXPECT_EQ(memory_.disk().reads, 2U + 2 * 19);
  EXPECT_EQ(wrong_, 0U);
}

TEST_F(SharedReadsTest, KeepsTheMostRecentlyUsedWithinItsBound) {
  for (const uint32_t index : {0, 0, 1, 1, 2, 2, 3, 3, 0, 4, 4, 0, 2, 3}) read(index);
  EXPECT_EQ(memory_.disk().reads, 10U);
  read(1);
  EXPECT_EQ(memory_.disk().reads, 11U);
}

TEST_F(SharedReadsTest, ANewVersionIsNeverServedFromAnOldOne) {
  read(0);
  read(0);
  put(0, 2);
  read(0, 2);
  EXPECT_EQ(right_, 3U);
}

TEST_F(SharedReadsTest, KeepsNeitherRotNorAFailure) {
  memory_.disk().flip(5);
  read(0);
  read(0);
  memory_.disk().fail_reads = true;
  start(0);
  read(0);
  EXPECT_EQ(wrong_, 4U);
  memory_.disk().fail_reads = false;
  put(0, 1);  // As a repair does.
  read(0);
  EXPECT_EQ(right_, 1U);
}

}  // namespace
}  // namespace spate::chunk
