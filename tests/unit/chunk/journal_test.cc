// The chunk store's journal: what a small change costs, and what crashes and damage do to it.
#include <gtest/gtest.h>

#include "chunk/overlay.h"
#include "support/memory_chunk_store.h"
#include "support/mutations.h"

namespace spate::chunk {
namespace {

using namespace spate::testing;

class JournalTest : public ::testing::Test {
 protected:
  JournalTest() {
    // The first change waits for its zone to be durable.
    must(put(chunk_at(999), 1, "first"));
    memory_.settle();
  }

  Result<> put(const wire::ChunkKey& key, uint64_t sequence, std::string_view bytes) {
    return memory_.stage(make_mutation(key, sequence, 0, 0, bytes), StageAs::committed);
  }

  std::string bytes_of(const wire::ChunkKey& key, uint64_t sequence) {
    return std::string(must(memory_.read(key, version_at(sequence))).data.view());
  }

  JournalContents contents() { return must(read_journal(memory_.journal(), memory_.index())); }
  Result<JournalContents> reread() { return read_journal(memory_.journal(), memory_.index()); }

  // Returns where two records begin, each a page and then the block that it carries.
  std::pair<uint64_t, uint64_t> write_two_records() {
    must(put(chunk_at(0), 1, "one"));
    must(put(chunk_at(1), 1, "two"));
    const JournalContents journal = contents();
    return {journal.records.at(0).first.offset, journal.records.at(1).first.offset};
  }

  ManualScheduler scheduler_;
  MemoryChunkStore memory_{scheduler_};
};

TEST_F(JournalTest, ASmallChangeCostsOneWriteAndManyShareACheckpoint) {
  const auto counts = [&] {
    return std::array{memory_.journal().writes, memory_.disk().writes, memory_.disk().syncs,
                      memory_.index().batches};
  };
  auto [records, writes, syncs, batches] = counts();
  for (uint32_t i = 0; i < 10; ++i) {
    must(memory_.stage(make_mutation(chunk_at(i), 1, 0, 0, random_bytes(30'000, i)),
                       StageAs::pending));
    must(memory_.store().commit(chunk_at(i), version_at(1)));
  }
  EXPECT_EQ(counts(), (std::array{records + 10, writes, syncs, batches}));
  memory_.settle();
  EXPECT_EQ(counts(), (std::array{records + 11, writes + 1, syncs + 1, batches + 1}));
  EXPECT_TRUE(contents().records.empty());
  EXPECT_EQ(memory_.store().usage().used_bytes, (1 + 10 * 8) * block_bytes);
}

TEST_F(JournalTest, WhatOnlyTheJournalHasIsReadMergedAndListedAndSurvivesAPowerCut) {
  std::string bytes = random_bytes(3 * block_bytes, 1);
  must(put(chunk_at(0), 1, bytes));
  memory_.settle();
  for (uint64_t sequence = 2; sequence <= 3; ++sequence) {
    const auto offset = static_cast<uint32_t>(bytes.size());
    must(memory_.stage(make_mutation(chunk_at(0), sequence, offset, offset, "more"),
                       StageAs::committed));
    bytes += "more";
  }
  must(put(chunk_at(1), 1, "new"));
  for (int cuts = 0; cuts < 3; ++cuts) {
    EXPECT_EQ(must(memory_.store().list(chunk_at(0), chunk_at(999), 9)),
              (std::vector{chunk_at(0), chunk_at(1), chunk_at(999)}));
    EXPECT_TRUE(bytes_of(chunk_at(0), 3) == bytes);
    memory_.cut_power();
  }
}

TEST_F(JournalTest, ReplayDoesNotWriteADroppedBlockOverItsNextOwner) {
  must(put(chunk_at(0), 1, "short-lived"));
  must(put(chunk_at(0), 2, ""));
  const std::string large = random_bytes(mib, 1);
  must(put(chunk_at(1), 1, large));
  memory_.cut_power();
  memory_.settle();
  EXPECT_TRUE(bytes_of(chunk_at(1), 1) == large);
}

TEST_F(JournalTest, OneBlockOfALargeSparseChangeDoesNotKeepAllItsBytesInMemory) {
  const std::string bytes = random_bytes(block_bytes, 1) + std::string(mib - block_bytes, '\0');
  Mutation sparse = make_mutation(chunk_at(0), 1, 0, 0, bytes);
  sparse.holes = {{block_bytes, mib}};
  must(memory_.stage(std::move(sparse), StageAs::committed));
  EXPECT_TRUE(contents().records.at(0).second.carried.empty());
  EXPECT_TRUE(bytes_of(chunk_at(0), 1) == bytes);
}

TEST_F(JournalTest, ChangesWaitForRoomWhileCheckpointsAreSlow) {
  memory_.index().max_delay = 1s;
  for (uint32_t i = 0; i < 60; ++i) must(put(chunk_at(i), 1, random_bytes(100'000, i)));
  memory_.cut_power();
  for (uint32_t i = 0; i < 60; ++i) {
    EXPECT_TRUE(bytes_of(chunk_at(i), 1) == random_bytes(100'000, i));
  }
}

TEST_F(JournalTest, AFailedCheckpointIsAFaultAndLosesNothing) {
  uint64_t sequence = 0;
  for (bool* failing :
       {&memory_.disk().fail_writes, &memory_.disk().fail_syncs, &memory_.index().fail_writes}) {
    must(put(chunk_at(999), ++sequence, "grows"));
    must(put(chunk_at(0), sequence, "kept"));
    *failing = true;
    memory_.settle();
    *failing = false;
    EXPECT_TRUE(fails_with(put(chunk_at(1), 1, "refused"), EIO, "told to fail"));
    EXPECT_EQ(bytes_of(chunk_at(0), sequence), "kept");
    memory_.cut_power();
    memory_.settle();
    EXPECT_EQ(bytes_of(chunk_at(0), sequence), "kept");
  }
}

TEST_F(JournalTest, ABadLastRecordIsTornOnlyIfTheWitnessHasNotSeenIt) {
  memory_.journal().contents[write_two_records().second + 50] ^= 1;
  EXPECT_TRUE(fails_with(reread(), EBADMSG, "acknowledged"));
  memory_.journal().set_witness(0);
  memory_.cut_power();
  EXPECT_TRUE(contents().torn.empty());
  EXPECT_EQ(bytes_of(chunk_at(0), 1), "one");
  EXPECT_FALSE(must(memory_.store().find(chunk_at(1))).latest());
}

TEST_F(JournalTest, ABadRecordBeforeAGoodOneIsDamageWhateverTheWitnessSays) {
  memory_.journal().contents[write_two_records().first + 50] ^= 1;
  memory_.journal().set_witness(0);
  EXPECT_TRUE(fails_with(reread(), EBADMSG, "acknowledged"));
}

TEST_F(JournalTest, AnIndexPutBackToAnOlderCopyIsDamage) {
  const auto older = memory_.index().contents;
  must(put(chunk_at(0), 1, "lost"));
  memory_.settle();
  must(put(chunk_at(1), 1, "next"));
  memory_.index().contents = older;
  EXPECT_TRUE(fails_with(reread(), EBADMSG, "acknowledged"));
}

TEST_F(JournalTest, RotInACarriedBlockSpoilsOnlyThatBlock) {
  memory_.journal().contents[write_two_records().first + block_bytes] ^= 1;
  memory_.cut_power();
  EXPECT_TRUE(fails_with(memory_.read(chunk_at(0), version_at(1), 0, 1), EBADMSG));
  EXPECT_EQ(bytes_of(chunk_at(1), 1), "two");
}

TEST_F(JournalTest, AFileThatHoldsAnotherJournalsRecordIsOnlyData) {
  const Buffer foreign = encode_entry({}, memory_.journal().salt() + 2, 1000).front();
  must(put(chunk_at(0), 1, foreign.view()));
  EXPECT_EQ(contents().records.size(), 1U);
}

TEST_F(JournalTest, TheOverlayMergesItsKeysIntoAScan) {
  memory_.index().contents = {{"b", "1"}, {"c", "2"}, {"d", "3"}, {"f", "4"}};
  Overlay overlay(scheduler_, memory_.disk(), memory_.index());
  overlay.apply(1, {.batch = {{"a", "A"}, {"c", std::nullopt}, {"d", "D"}}});
  overlay.apply(2, {.batch = {{"e", "E"}, {"g", "G"}, {"h", "H"}}});
  const auto scan = [&](size_t limit) {
    std::string values;
    must(overlay.scan("a", "h", [&](auto, std::string_view value) -> Result<bool> {
      values += value;
      return values.size() < limit;
    }));
    return values;
  };
  for (size_t limit = 1; limit < 8; ++limit) {
    EXPECT_EQ(scan(limit), std::string("A1DE4G").substr(0, limit));
  }
  overlay.forget_through(1);
  EXPECT_EQ(scan(9), "123E4G");
}

}  // namespace
}  // namespace spate::chunk
