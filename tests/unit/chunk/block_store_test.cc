#include <gtest/gtest.h>

#include "chunk/block_map.h"
#include "support/memory_chunk_store.h"
#include "support/mutations.h"
#include "wire/codec.h"

namespace spate::chunk {
namespace {

using namespace spate::testing;

constexpr uint32_t block = block_bytes;

class BlockStoreTest : public ::testing::Test {
 protected:
  ChunkStore& store() { return memory_.store(); }
  uint64_t used_blocks() { return store().usage().used_bytes / block; }

  Result<> put(Mutation mutation) { return memory_.stage(std::move(mutation), StageAs::committed); }
  Result<> put_pending(Mutation mutation) {
    return memory_.stage(std::move(mutation), StageAs::pending);
  }

  std::string bytes_of(const wire::ChunkKey& key, uint64_t sequence) {
    const ChunkBytes read = must(memory_.read(key, version_at(sequence)));
    EXPECT_TRUE(checksums_match(wire::checksum_salt(key), 0, read.data.span(), read.checksums));
    return std::string(read.data.view());
  }

  using BlocksByChain = std::vector<std::pair<uint32_t, uint64_t>>;
  BlocksByChain blocks_by_chain() {
    BlocksByChain blocks;
    for (const wire::ChainUsage& usage : store().chain_usage()) {
      blocks.emplace_back(raw(usage.chain()), usage.used_bytes() / block);
    }
    return blocks;
  }

  void reopen_with(BlockStoreOptions options) {
    memory_.options() = std::move(options);
    memory_.cut_power();
  }

  // Writes chunks of 1 MiB until the store is full, and returns how many fitted.
  uint32_t fill() {
    for (uint32_t count = 0;; ++count) {
      const Result<> written = put(make_mutation(chunk_at(count), 1, 0, 0, megabyte_));
      if (written) continue;
      EXPECT_TRUE(fails_with(written, ENOSPC, "full"));
      return count;
    }
  }

  Mutation expiring(const wire::ChunkKey& key, uint64_t sequence, Duration lifetime) {
    Mutation mutation = make_mutation(key, sequence);
    mutation.header.expires_s = unix_seconds(scheduler_.wall_time() + lifetime);
    return mutation;
  }

  ManualScheduler scheduler_;
  MemoryChunkStore memory_{scheduler_};
  const wire::ChunkKey key_ = chunk_at(0);
  const std::string megabyte_ = random_bytes(mib, 1);
};

TEST_F(BlockStoreTest, APendingVersionSharesUnchangedBlocksUntilItIsCommitted) {
  must(put(make_mutation(key_, 1, 0, 0, megabyte_)));
  must(put_pending(make_mutation(key_, 2, mib, 5000, "new")));
  EXPECT_EQ(used_blocks(), 257U);
  EXPECT_TRUE(bytes_of(key_, 1) == megabyte_);
  EXPECT_TRUE(bytes_of(key_, 2) == std::string(megabyte_).replace(5000, 3, "new"));
  EXPECT_EQ(must(store().pending_keys()), std::vector{key_});

  EXPECT_TRUE(fails_with(store().commit(key_, version_at(3)), ENOENT, "no pending version"));
  must(store().commit(key_, version_at(2)));
  EXPECT_EQ(must(store().find(key_)).committed->version, version_at(2));
  EXPECT_TRUE(must(store().pending_keys()).empty());
  EXPECT_TRUE(fails_with(memory_.read(key_, version_at(1)), ENOENT));
  scheduler_.advance(50ms);
  memory_.cut_power();
  EXPECT_FALSE(must(store().find(key_)).pending);
  EXPECT_EQ(used_blocks(), 256U);
}

TEST_F(BlockStoreTest, HolesTakeNoSpaceAndReadAsZeros) {
  must(put(make_mutation(key_, 1, 0, wire::max_chunk_bytes - 1, "x")));
  EXPECT_EQ(used_blocks(), 1U);
  EXPECT_TRUE(bytes_of(key_, 1) == std::string(wire::max_chunk_bytes - 1, '\0') + "x");
}

TEST_F(BlockStoreTest, AlignedDataMovesInOneOperationWithoutACopy) {
  const Mutation mutation = make_mutation(key_, 1, 0, 0, megabyte_);
  must(put(mutation));
  EXPECT_EQ(memory_.disk().writes, 1U);
  EXPECT_EQ(memory_.disk().last_buffer, mutation.data.data());

  const size_t gets = memory_.index().gets;
  const ChunkBytes read = must(memory_.read(key_, version_at(1)));
  EXPECT_EQ(memory_.disk().reads, 1U);
  EXPECT_EQ(memory_.disk().last_buffer, read.data.data());
  EXPECT_EQ(memory_.index().gets, gets);
}

TEST_F(BlockStoreTest, RefusesAMutationThatContradictsItself) {
  must(put(make_mutation(key_, 1, 0, 0, "abc")));
  const auto refuses = [&](const std::function<void(Mutation&)>& spoil, std::string_view words) {
    Mutation mutation = make_mutation(key_, 2, 3, 3, "def");
    spoil(mutation);
    return fails_with(put(mutation), EINVAL, words);
  };
  EXPECT_TRUE(refuses([](Mutation& m) { m.header.length = wire::max_chunk_bytes + 1; }, "limit"));
  EXPECT_TRUE(refuses([](Mutation& m) { m.keep_bytes = 4; }, "cannot keep"));
  EXPECT_TRUE(refuses([](Mutation& m) { m.offset = UINT32_MAX; }, "past the length"));
  EXPECT_TRUE(refuses([](Mutation& m) { m.checksums.clear(); }, "checksums"));
  EXPECT_TRUE(refuses([](Mutation& m) { m.header.expires_s = 1; }, "cannot expire"));
  EXPECT_EQ(bytes_of(key_, 1), "abc");
}

TEST_F(BlockStoreTest, ListsChunksInOrderWhetherPendingOrCommitted) {
  const wire::ChunkKey fence = chunk_at(raw(ChunkIndex::fence));
  for (const auto& key : {chunk_at(1), chunk_at(256), fence, chunk_at(0, 8), chunk_at(3, 7, 2)}) {
    must(put(make_mutation(key, 1)));
  }
  must(put_pending(make_mutation(chunk_at(2), 1)));
  must(put_pending(make_mutation(chunk_at(256), 2)));
  EXPECT_EQ(must(store().list(chunk_at(2), fence, 10)),
            (std::vector{chunk_at(2), chunk_at(256), fence}));
  EXPECT_EQ(must(store().list(chunk_at(0), fence, 2)), (std::vector{chunk_at(1), chunk_at(2)}));
  EXPECT_EQ(must(store().list(fence, wire::last_key(ChainId{2}), 10)),
            (std::vector{fence, chunk_at(0, 8), chunk_at(3, 7, 2)}));
  EXPECT_TRUE(must(store().list(fence, chunk_at(0), 10)).empty());
}

TEST_F(BlockStoreTest, ASlowReadKeepsItsBytesWhileTheChunkIsOverwritten) {
  must(put(make_mutation(key_, 1, 0, 0, megabyte_)));
  memory_.disk().read_delay = 1min;
  std::string seen;
  store().read(key_, version_at(1), 0, mib,
               [&](Result<ChunkBytes> read) { seen = must(std::move(read)).data.view(); });
  for (uint64_t sequence = 2; sequence < 6; ++sequence) {
    must(put(make_mutation(key_, sequence, 0, 0, random_bytes(mib, sequence))));
  }
  ASSERT_TRUE(seen.empty());
  scheduler_.advance(1min);
  EXPECT_TRUE(seen == megabyte_);
  EXPECT_EQ(used_blocks(), 256U);
}

TEST_F(BlockStoreTest, BitRotIsNeverGivenANewChecksum) {
  must(put(make_mutation(key_, 1, 0, 0, megabyte_)));
  memory_.disk().rot(4000);
  const ChunkBytes whole = must(memory_.read(key_, version_at(1), block, block));
  EXPECT_FALSE(
      checksums_match(wire::checksum_salt(key_), block, whole.data.span(), whole.checksums));
  EXPECT_TRUE(fails_with(memory_.read(key_, version_at(1), 0, 10), EBADMSG, "block 0"));
  EXPECT_TRUE(fails_with(put(make_mutation(key_, 2, mib, block + 1, "x")), EBADMSG, "block 1"));
  EXPECT_TRUE(fails_with(put(make_mutation(key_, 2, 10)), EBADMSG, "block 0"));

  must(put(make_mutation(key_, 2, 0, 0, "whole")));
  EXPECT_EQ(bytes_of(key_, 2), "whole");
}

TEST_F(BlockStoreTest, ADamagedRecordIsAnErrorAndNotAnAbsentChunk) {
  must(put(make_mutation(key_, 1, 0, 0, "abc")));
  memory_.settle();
  std::string& stored = memory_.index().contents.at(chunk_key(Range::committed, key_));
  auto record = must(wire::decode_record<Record>(stored, "record"));
  stored.back() ^= 1;
  memory_.cut_power();
  EXPECT_TRUE(fails_with(store().find(key_), EBADMSG, "fails its checksum"));

  record.extents = {wire::Extent(0, 5, 1)};
  stored = wire::encode_record(record);
  EXPECT_TRUE(fails_with(store().find(key_), EBADMSG, "contradicts itself"));
}

TEST_F(BlockStoreTest, AFullStoreStillTruncatesAndRemovesAndThenTakesWritesAgain) {
  reopen_with({.capacity_bytes = 4 * mib});
  ASSERT_EQ(fill(), 4U);
  EXPECT_FALSE(must(store().find(chunk_at(4))).latest());
  must(put(make_mutation(chunk_at(0), 2, mib - 1)));
  must(put_pending(make_mutation(chunk_at(1), 2)));
  must(store().commit(chunk_at(1), version_at(2)));
  // This one has to wait for the commit to be durable.
  must(put(make_mutation(chunk_at(4), 1, 0, 0, megabyte_)));
  EXPECT_TRUE(bytes_of(chunk_at(0), 2) == megabyte_.substr(0, mib - 1));
}

TEST_F(BlockStoreTest, StopsShortOfFillingItsHostAndRecoversWhenChunksAreCut) {
  memory_.disk().host_bytes = 128 * mib + zone_bytes + mib;
  const uint32_t chunks = fill();
  ASSERT_GT(chunks, 8U);
  EXPECT_GE(memory_.disk().room_bytes(), 128 * mib);
  EXPECT_EQ(store().usage().used_bytes, store().usage().capacity_bytes);

  must(put(make_mutation(chunk_at(0), 2, 1)));
  must(put(make_mutation(chunk_at(1), 2)));
  EXPECT_TRUE(put(make_mutation(chunk_at(chunks), 1, 0, 0, megabyte_)));
}

TEST_F(BlockStoreTest, AFailedReservationIsTriedAgainLater) {
  memory_.disk().fail_reserves = true;
  EXPECT_TRUE(fails_with(put(make_mutation(key_, 1, 0, 0, "abc")), ENOSPC));
  memory_.disk().fail_reserves = false;
  scheduler_.advance(2s);
  EXPECT_TRUE(put(make_mutation(key_, 1, 0, 0, "abc")));
}

TEST_F(BlockStoreTest, OpensAndReadsWithACapacityBelowWhatIsUsed) {
  must(put(make_mutation(key_, 1, 0, 0, megabyte_)));
  reopen_with({.capacity_bytes = 64 * kib});
  EXPECT_TRUE(bytes_of(key_, 1) == megabyte_);
  EXPECT_TRUE(fails_with(put(make_mutation(chunk_at(1), 1, 0, 0, "x")), ENOSPC));
  must(put(make_mutation(key_, 2, 100)));
  EXPECT_TRUE(put(make_mutation(chunk_at(1), 1, 0, 0, "x")));
}

TEST_F(BlockStoreTest, GivesFreedZonesBackToTheHostEvenAfterACrash) {
  const std::string bytes = random_bytes(wire::max_chunk_bytes, 3);
  for (const bool crash : {false, true}) {
    for (uint32_t i = 0; i < 7; ++i) must(put(make_mutation(chunk_at(i), 1, 0, 0, bytes)));
    ASSERT_GE(memory_.disk().reserved_bytes(), 4 * zone_bytes);
    for (uint32_t i = 0; i < 7; ++i) must(put(make_mutation(chunk_at(i), 2)));
    if (crash) memory_.cut_power();
    scheduler_.advance(1min);
    EXPECT_LE(memory_.disk().reserved_bytes(), 2 * zone_bytes);
  }
}

TEST_F(BlockStoreTest, ConcurrentWritesShareOneSyncAndOneRecord) {
  size_t finished = 0;
  for (uint32_t i = 0; i < 100; ++i) {
    store().stage(make_mutation(chunk_at(i), 1, 0, 0, "abc"), StageAs::pending,
                  [&](Result<> result) { finished += result ? 1 : 0; });
  }
  scheduler_.advance();
  EXPECT_EQ(finished, 100U);
  EXPECT_EQ(memory_.disk().syncs, 1U);
  EXPECT_EQ(memory_.journal().writes, 1U);
}

TEST_F(BlockStoreTest, CommitsRideWithWritesAndRemovalsSkipTheDataSync) {
  reopen_with({.small_change_bytes = 0});
  memory_.slow_writes(2ms);
  for (uint64_t sequence = 1; sequence <= 100; ++sequence) {
    must(put_pending(make_mutation(key_, sequence, 0, 0, "abc")));
    must(store().commit(key_, version_at(sequence)));
  }
  must(put(make_mutation(key_, 101)));
  EXPECT_EQ(memory_.disk().syncs, 100U);
  EXPECT_EQ(memory_.journal().writes, 101U);
}

TEST_F(BlockStoreTest, AFailedWriteChangesNothing) {
  reopen_with({.small_change_bytes = 0});
  must(put(make_mutation(key_, 1, 0, 0, "abc")));
  memory_.disk().fail_writes = true;
  EXPECT_TRUE(fails_with(put(make_mutation(key_, 2, 0, 0, "def")), EIO));
  memory_.disk().fail_writes = false;
  EXPECT_EQ(bytes_of(key_, 1), "abc");
  EXPECT_EQ(used_blocks(), 1U);
  EXPECT_TRUE(put(make_mutation(key_, 2, 0, 0, "def")));
}

TEST_F(BlockStoreTest, AFailedReadIsAnErrorThatNamesTheChunk) {
  must(put(make_mutation(key_, 1, 0, 0, "abc")));
  memory_.settle();
  memory_.disk().fail_reads = true;
  EXPECT_TRUE(fails_with(memory_.read(key_, version_at(1)), EIO, wire::describe(key_)));
  EXPECT_TRUE(fails_with(put(make_mutation(key_, 2, 3, 3, "d")), EIO, wire::describe(key_)));
}

TEST_F(BlockStoreTest, AFailedSyncOrRecordStopsChangesForGoodButNotReads) {
  must(put_pending(make_mutation(key_, 1, 0, 0, "abc")));
  for (bool* failing : {&memory_.disk().fail_syncs, &memory_.journal().fail_writes}) {
    memory_.cut_power();
    EXPECT_EQ(store().fault(), "");
    *failing = true;
    EXPECT_TRUE(fails_with(put(make_mutation(key_, 2, 0, 0, megabyte_)), EIO, "told to fail"));
    *failing = false;
    EXPECT_NE(store().fault(), "");
    EXPECT_TRUE(fails_with(put(make_mutation(key_, 2)), EIO));
    EXPECT_TRUE(fails_with(store().commit(key_, version_at(1)), EIO));
    EXPECT_EQ(bytes_of(key_, 1), "abc");
  }
}

TEST_F(BlockStoreTest, ForgetsAVersionAnHourAfterItExpiresButKeepsItsSequence) {
  for (uint32_t i = 0; i < 1000; ++i) must(put(expiring(chunk_at(i), i + 1, 10min)));
  scheduler_.advance(69min);
  EXPECT_EQ(must(store().list(key_, wire::last_key(key_.chain()), 2000)).size(), 1000U);
  scheduler_.advance(3min);
  memory_.cut_power();
  EXPECT_FALSE(must(store().find(key_)).latest());
  EXPECT_EQ(store().highest_sequence(), 1000U);
  EXPECT_EQ(memory_.index().contents.size(), 2U);  // The sequence and the checkpoint.
}

TEST_F(BlockStoreTest, KeepsAnExpiredChunkThatIsInUseAgain) {
  for (uint32_t i = 0; i < 3; ++i) must(put(expiring(chunk_at(i), 1, 0s)));
  must(put(make_mutation(chunk_at(0), 2, 0, 0, "again")));
  must(put_pending(make_mutation(chunk_at(1), 2, 0, 0, "pending")));
  must(put(expiring(chunk_at(2), 2, 24h)));
  scheduler_.advance(2h);
  for (uint32_t i = 0; i < 3; ++i) EXPECT_TRUE(must(store().find(chunk_at(i))).committed);
}

TEST_F(BlockStoreTest, CachesAbsentChunksWithinItsBound) {
  reopen_with({.record_cache_bytes = 16 * kib});
  must(store().find(key_));
  size_t gets = memory_.index().gets;
  must(store().find(key_));
  EXPECT_EQ(memory_.index().gets, gets);

  for (uint32_t i = 1; i < 1000; ++i) must(store().find(chunk_at(i)));
  gets = memory_.index().gets;
  must(store().find(key_));
  EXPECT_GT(memory_.index().gets, gets);
}

TEST_F(BlockStoreTest, SpreadsAWriteOverGapsWhenItCannotGrow) {
  reopen_with({.capacity_bytes = 15 * mib});
  // Each round is too long for the gaps before it, and leaves one block in use 7 MiB further into
  // the only zone.
  for (uint32_t i = 1; i <= 3; ++i) {
    const std::string bytes = random_bytes(7 * mib + i * block, i);
    must(put(make_mutation(key_, 2 * i, 0, 0, bytes)));
    must(put(make_mutation(chunk_at(i), 1, 0, 0, bytes)));
    must(put(make_mutation(chunk_at(i), 2, block)));
    must(put(make_mutation(key_, 2 * i + 1)));
  }
  const size_t writes = memory_.disk().writes;
  const std::string large = random_bytes(14 * mib, 5);
  must(put(make_mutation(chunk_at(4), 1, 0, 0, large)));
  EXPECT_GT(memory_.disk().writes, writes + 1);
  EXPECT_TRUE(bytes_of(chunk_at(4), 1) == large);
}

TEST_F(BlockStoreTest, CountsTheBlocksOfEachChainAndKeepsTheCountsWithoutReadingRecords) {
  must(put(make_mutation(chunk_at(0, 7, 3), 1, 0, 0, "abc")));
  must(put(make_mutation(key_, 1, 0, 0, megabyte_)));
  must(put_pending(make_mutation(key_, 2, mib, 5000, "new")));
  EXPECT_EQ(blocks_by_chain(), (BlocksByChain{{1, 257}, {3, 1}}));
  memory_.settle();
  const size_t gets = memory_.index().gets;
  memory_.cut_power();
  EXPECT_EQ(blocks_by_chain(), (BlocksByChain{{1, 257}, {3, 1}}));
  EXPECT_EQ(memory_.index().gets, gets + 2);  // The sequence and the checkpoint.

  must(store().commit(key_, version_at(2)));
  must(put(make_mutation(chunk_at(0, 7, 3), 2)));
  EXPECT_EQ(blocks_by_chain(), (BlocksByChain{{1, 256}}));
}

TEST_F(BlockStoreTest, CountsAStoreWithoutCountsOnce) {
  must(put(make_mutation(key_, 1, 0, 0, megabyte_)));
  must(put_pending(make_mutation(key_, 2, mib, 5000, "new")));
  must(put_pending(make_mutation(chunk_at(0, 7, 3), 1, 0, 0, "abc")));
  memory_.settle();
  auto& contents = memory_.index().contents;
  auto with_counts = contents;
  std::erase_if(contents, [](const auto& pair) { return pair.first[0] == raw(Range::usage); });
  ASSERT_NE(contents, with_counts);
  memory_.cut_power();
  EXPECT_EQ(blocks_by_chain(), (BlocksByChain{{1, 257}, {3, 1}}));
  memory_.settle();
  with_counts[range_begin(Range::journal)] = contents[range_begin(Range::journal)];
  EXPECT_EQ(contents, with_counts);
}

TEST_F(BlockStoreTest, TakesAVersionEqualToOrLowerThanThePresentOne) {
  must(put(make_mutation(key_, 5, 0, 0, "first")));
  must(put(make_mutation(key_, 5, 0, 0, "equal")));
  EXPECT_EQ(bytes_of(key_, 5), "equal");
  must(put_pending(make_mutation(key_, 6, 0, 0, "pending")));
  must(put(make_mutation(key_, 3, 0, 0, "lower")));
  memory_.cut_power();
  EXPECT_EQ(bytes_of(key_, 3), "lower");
  EXPECT_EQ(store().highest_sequence(), 6U);
  EXPECT_EQ(used_blocks(), 1U);

  Mutation nothing{.key = key_};
  nothing.header.expires_s = 1;
  must(put(nothing));
  EXPECT_EQ(must(store().find(key_)).latest()->version, wire::ChunkVersion());
  memory_.settle();
  EXPECT_EQ(used_blocks(), 0U);
  scheduler_.advance(61s);
  EXPECT_FALSE(must(store().find(key_)).latest());
}

TEST_F(BlockStoreTest, ADamagedChunkStaysDamagedWhenCopied) {
  const std::string bytes = random_bytes(2 * block + 100, 1);
  Mutation copy = make_mutation(key_, 1, 0, 0, bytes);
  copy.checksums[0] ^= 1;
  copy.checksums[2] ^= 1;
  must(put(copy));
  const ChunkBytes read = must(memory_.read(key_, version_at(1)));
  EXPECT_TRUE(read.data.view() == bytes);
  EXPECT_EQ(read.checksums, copy.checksums);
}

TEST_F(BlockStoreTest, DamagePastTheLengthIsNoDamage) {
  must(put(make_mutation(key_, 1, 0, 0, "abc")));
  memory_.settle();
  memory_.disk().rot(4000);
  EXPECT_EQ(must(memory_.read(key_, version_at(1), 1, 1)).data.view(), "b");
  must(put(make_mutation(key_, 2, 3, 4050, "d")));
  EXPECT_EQ(bytes_of(key_, 2), "abc" + std::string(4047, '\0') + "d");
}

TEST_F(BlockStoreTest, AFullStoreStillReplacesAChunkByOneNoLarger) {
  memory_.disk().host_bytes = 129 * mib + 2 * zone_bytes;
  const wire::ChunkKey large = chunk_at(0, 8);
  const wire::ChunkKey sparse = chunk_at(1, 8);
  const std::string bytes = random_bytes(wire::max_chunk_bytes, 2);
  must(put(make_mutation(large, 1, 0, 0, bytes)));
  must(put(make_mutation(sparse, 1, 0, 4 * mib, "x")));
  for (const uint64_t capacity_bytes : {20 * mib, uint64_t{0}}) {
    reopen_with({.capacity_bytes = capacity_bytes});
    fill();
    const uint64_t used = used_blocks();
    must(put(make_mutation(large, 1, 0, 0, bytes)));
    const std::string with_zeros = bytes_of(sparse, 1);
    Mutation whole_state = make_mutation(sparse, 1, 0, 0, with_zeros);
    whole_state.holes = {{0, 4 * mib}};
    must(put(whole_state));
    EXPECT_TRUE(bytes_of(sparse, 1) == with_zeros);
    EXPECT_EQ(used_blocks(), used);
    EXPECT_TRUE(fails_with(put(make_mutation(sparse, 2, 0, 0, bytes)), ENOSPC));
  }
}

TEST_F(BlockStoreTest, ReportsNoMoreCapacityThanItsHostHasRoomFor) {
  memory_.disk().host_bytes = gib;
  reopen_with({.capacity_bytes = 2 * gib});
  EXPECT_LT(store().usage().capacity_bytes, gib);
}

TEST_F(BlockStoreTest, ADamagedIndexIsAFaultAndIsReportedOnce) {
  must(put(make_mutation(key_, 1, 0, 0, "abc")));
  memory_.settle();
  memory_.index().contents.at(chunk_key(Range::committed, key_)).back() ^= 1;
  int reports = 0;
  reopen_with({.on_damage = [&](const Error&) { ++reports; }});
  EXPECT_EQ(store().fault(), "");
  for (int i = 0; i < 2; ++i) EXPECT_FALSE(store().find(key_));
  EXPECT_EQ(reports, 1);
  EXPECT_TRUE(fails_with(put(make_mutation(chunk_at(1), 1)), EIO, "fails its checksum"));
}

TEST_F(BlockStoreTest, RepeatedFailedWritesAreAFaultButRareOnesAreNot) {
  reopen_with({.small_change_bytes = 0});
  memory_.disk().fail_writes = true;
  for (const Duration gap : {Duration(1h), Duration(1s)}) {
    EXPECT_EQ(store().fault(), "");
    for (int i = 0; i < 10; ++i) {
      EXPECT_TRUE(fails_with(put(make_mutation(key_, 1, 0, 0, "abc")), EIO));
      scheduler_.advance(gap);
    }
  }
  EXPECT_NE(store().fault(), "");
}

TEST(BlockMap, ReloadsTheBitmapsThatItShed) {
  ManualScheduler scheduler;
  MemoryIndex index(scheduler);
  BlockMap map(index);
  map.open_zone(0);
  must(map.mark_stored(must(map.take(10)), true));
  for (uint32_t zone = 1; zone < 5000; ++zone) {
    map.open_zone(zone);
    const Blocks first = {uint64_t{zone} * zone_blocks};
    ASSERT_TRUE(fails_with(map.mark_stored(first, false), EBADMSG, "contradicts itself"));
  }
  kv::Index::Batch batch;
  map.save(batch);
  index.write(std::move(batch), [](Result<>) {});
  scheduler.advance();

  map.shed();
  const size_t gets = index.gets;
  EXPECT_EQ(must(map.take(2)), (Blocks{10, 11}));
  EXPECT_EQ(index.gets, gets + 1);
}

}  // namespace
}  // namespace spate::chunk
