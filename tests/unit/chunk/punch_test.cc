#include <gtest/gtest.h>

#include "support/memory_chunk_store.h"
#include "support/mutations.h"

namespace spate::chunk {
namespace {

using namespace spate::testing;

class PunchedStore : public ::testing::Test {
 protected:
  static constexpr uint32_t length = 4 * block_bytes + 100;

  PunchedStore() { must(put(make_mutation(key_, 1, 0, 0, bytes_))); }

  Result<> put(Mutation mutation) { return memory_.stage(std::move(mutation), StageAs::committed); }

  Result<> punch(Ranges holes) {
    Mutation mutation = make_mutation(key_, 2, length);
    mutation.holes = std::move(holes);
    return put(std::move(mutation));
  }

  void expect_version_two(const std::string& bytes, const Ranges& data) {
    const ChunkBytes read = must(memory_.read(key_, version_at(2)));
    EXPECT_TRUE(checksums_match(wire::checksum_salt(key_), 0, read.data.span(), read.checksums));
    EXPECT_TRUE(read.data.view() == bytes);
    EXPECT_EQ(must(memory_.store().data_ranges(key_, version_at(2))), data);
  }

  uint64_t used_blocks() { return memory_.store().usage().used_bytes / block_bytes; }

  ManualScheduler scheduler_;
  MemoryChunkStore memory_{scheduler_};
  const wire::ChunkKey key_ = chunk_at(0);
  std::string bytes_ = random_bytes(length, 1);
};

TEST_F(PunchedStore, FreesTheWholeBlocksAndZerosTheEdges) {
  must(punch({{10, 3 * block_bytes + 5}}));
  memory_.cut_power();
  bytes_.replace(10, 3 * block_bytes - 5, 3 * block_bytes - 5, '\0');
  expect_version_two(bytes_, {{0, block_bytes}, {3 * block_bytes, length}});
  EXPECT_EQ(used_blocks(), 3U);
}

TEST_F(PunchedStore, SeveralHolesMayLieInOneBlock) {
  must(punch({{10, 20}, {30, 40}}));
  expect_version_two(bytes_.replace(10, 10, 10, '\0').replace(30, 10, 10, '\0'), {{0, length}});
  EXPECT_EQ(used_blocks(), 5U);
}

TEST_F(PunchedStore, AWholeStateKeepsItsHolesAndItsWrittenZeros) {
  const std::string zeros(length, '\0');
  Mutation whole = make_mutation(key_, 2, 0, 0, zeros);
  whole.holes = {{0, block_bytes}, {2 * block_bytes, length}};
  must(put(whole));
  expect_version_two(zeros, {{block_bytes, 2 * block_bytes}});
  EXPECT_EQ(used_blocks(), 1U);
}

TEST_F(PunchedStore, AFullStoreStillPunchesAndThenTakesWritesAgain) {
  memory_.options().capacity_bytes = 5 * block_bytes;
  memory_.cut_power();
  EXPECT_TRUE(fails_with(put(make_mutation(chunk_at(1), 1, 0, 0, "x")), ENOSPC));
  must(punch({{1, 2 * block_bytes + 1}}));
  EXPECT_TRUE(put(make_mutation(chunk_at(1), 1, 0, 0, "x")));
}

TEST_F(PunchedStore, ADamagedEdgeIsNotGivenANewChecksum) {
  memory_.settle();
  memory_.disk().flip(4000);
  EXPECT_TRUE(fails_with(punch({{10, 20}}), EBADMSG, "block 0"));
  EXPECT_TRUE(punch({{0, block_bytes}}));
}

TEST_F(PunchedStore, RefusesHolesThatMakeNoSense) {
  EXPECT_TRUE(fails_with(punch({{0, length + 1}}), EINVAL, "out of place"));
  EXPECT_TRUE(fails_with(punch({{5, 5}}), EINVAL, "out of place"));
  EXPECT_TRUE(fails_with(punch({{10, 20}, {15, 30}}), EINVAL, "out of place"));
  Mutation whole = make_mutation(key_, 2, 0, 0, bytes_);
  whole.holes = {{0, 10}};
  EXPECT_TRUE(fails_with(put(whole), EINVAL, "splits a block"));
}

}  // namespace
}  // namespace spate::chunk
