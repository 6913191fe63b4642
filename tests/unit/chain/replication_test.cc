#include "unit/chain/chain_test.h"

namespace spate::testing {
namespace {

using Replication = ChainTest;

TEST_F(Replication, AnAcknowledgedWriteSurvivesAPowerCutOnEveryNode) {
  finish(chain.write(0, "first"));
  finish(chain.write(2, "RST and more"));
  cut_all_power();
  expect_everywhere("fiRST and more");
  chain.scheduler.advance(2s);
  expect_settled();
}

TEST_F(Replication, ACleanChunkIsReadWithoutAskingTheTail) {
  finish(chain.write(0, "clean"));
  expect_everywhere("clean");
  EXPECT_EQ(count_requests(Method::version), 0);
}

TEST_F(Replication, AReadDuringAWriteGivesTheOldVersionUntilTheTailCommits) {
  finish(chain.write(0, "old"));
  treat(tail, Method::update, Leg::request, Fate::hold);
  const auto write = chain.write(0, "new");
  chain.scheduler.advance(100ms);
  ASSERT_NE(chain.versions(head).pending, nullptr);
  ASSERT_NE(chain.versions(middle).pending, nullptr);

  expect_everywhere("old");
  EXPECT_EQ(count_requests(Method::version), 2);
  EXPECT_FALSE(*write);
  chain.release_held();
  finish(write);
  expect_everywhere("new");
}

TEST_F(Replication, AReadDuringAWriteGivesTheNewVersionOnceTheTailCommits) {
  finish(chain.write(0, "old"));
  treat(tail, Method::update, Leg::reply, Fate::hold);
  const auto write = chain.write(0, "new");
  chain.scheduler.advance(100ms);
  ASSERT_NE(chain.versions(head).pending, nullptr);
  expect_everywhere("new");
  EXPECT_FALSE(*write);
}

TEST_F(Replication, AReplicaThatLacksTheCommittedVersionSendsTheReaderElsewhere) {
  finish(chain.write(0, "one"));
  treat(tail, Method::update, Leg::reply, Fate::lose);
  chain.write(0, "two");
  chain.scheduler.advance(1ms);
  treat(middle, Method::update, Leg::request, Fate::lose);
  chain.write(0, "six", 0, nullptr, 1);
  chain.scheduler.advance(1ms);

  EXPECT_TRUE(fails_with(chain.await(chain.read_at(head)), EAGAIN));
  for (int i = 0; i < 10; ++i) EXPECT_EQ(finish(chain.read(0, 3)), "two");
}

TEST_F(Replication, AWriteIsNotAcknowledgedWhileAReplicaIsUnreachable) {
  treat(tail, Method::update, Leg::request, Fate::lose);
  const auto write = chain.write(0, "patient");
  chain.scheduler.advance(60s);
  EXPECT_FALSE(*write);
  chain.release_held();
  finish(write);
  expect_everywhere("patient");
  expect_settled();
}

TEST_F(Replication, ACutEndsOnlyOnceOlderChangesBelowItHave) {
  finish(chain.write(0, "old"));
  treat(middle, Method::update, Leg::request, Fate::hold);
  chain.write(0, "new");
  chain.scheduler.advance(100ms);
  chain.fate = [](const Message&) { return Fate::deliver; };
  const auto cut = chain.cut(2, 1, 0);
  chain.scheduler.advance(100ms);
  EXPECT_FALSE(*cut);
  chain.release_held();
  finish(cut);
  expect_settled();
  expect_everywhere("new", 0, 2);
}

TEST_F(Replication, AWriteGivesEioAtTheDeadlineAndLaterOnesWork) {
  treat(head, Method::write, Leg::request, Fate::lose);
  const TimePoint start = chain.scheduler.now();
  chain.write(0, "lost");
  EXPECT_TRUE(fails_with(chain.await(chain.write(0, "behind it")), EIO, "the connection broke"));
  EXPECT_EQ(chain.scheduler.now() - start, MemoryChain::deadline);
  chain.release_held();
  finish(chain.write(0, "kept"));
  expect_everywhere("kept");
}

TEST_F(Replication, ARetriedWriteDoesNotUndoAnotherClientsLaterOne) {
  finish(chain.write(0, "mine"));
  const Message retry = last_request(head, Method::write);
  finish(chain.write(0, "your", 0, nullptr, 1));
  cut_all_power();
  finish(chain.resend(retry));
  expect_everywhere("your");
}

TEST_F(Replication, ASuccessorThatIsAheadAfterACrashIsSettledWithoutResendingData) {
  treat(tail, Method::update, Leg::reply, Fate::hold);
  chain.write(0, "committed at the tail");
  chain.scheduler.advance(100ms);
  chain.requests.clear();
  treat(head, Method::write, Leg::request, Fate::lose);
  cut_all_power();
  chain.scheduler.advance(2s);
  expect_settled();
  expect_everywhere("committed at the tail");
  for (const Message& sent : chain.requests) EXPECT_TRUE(sent.call.payload.empty());
}

TEST_F(Replication, AVersionThatNeverLeftTheHeadIsSentWholeAfterACrash) {
  finish(chain.write(0, "base of the chunk"));
  treat(middle, Method::update, Leg::request, Fate::hold);
  chain.write(0, "BASE");
  chain.scheduler.advance(100ms);
  treat(head, Method::write, Leg::request, Fate::lose);
  chain.cut_power(head);
  chain.scheduler.advance(2s);
  expect_settled();
  expect_everywhere("BASE of the chunk");
}

TEST_F(Replication, AFullSuccessorGivesEnospcAndTheChunkCanStillBeRemoved) {
  chain.machine(tail).options().capacity_bytes = 8 * mib;
  chain.cut_power(tail);
  uint32_t index = 0;
  Result<Epoch> written;
  while (written && index < 64)
    written = chain.await(chain.write(0, std::string(mib, 'x'), index++));
  EXPECT_TRUE(fails_with(written, ENOSPC));
  expect_everywhere("", index - 1);

  finish(chain.cut(2, 0, 0));
  chain.scheduler.advance(2s);
  for (const size_t node : {head, middle, tail}) {
    EXPECT_EQ(chain.machine(node).store().usage().used_bytes, 0);
  }
  finish(chain.write(0, "room again", 0, chain.grant(2)));
}

TEST_F(Replication, ACutShortensOneChunkAndRemovesTheRestOnEveryReplica) {
  constexpr uint32_t chunks = 600;  // More than one listing.
  for (uint32_t index = 0; index < chunks; ++index) finish(chain.write(0, "0123456789", index));
  finish(chain.cut(2, 1, 4));
  cut_all_power();
  expect_everywhere("0123456789", 0, 2);
  expect_everywhere("0123", 1, 2);
  for (uint32_t index = 2; index < chunks; ++index) expect_everywhere("", index, 2);

  finish(chain.write(8, "!", 1, chain.grant(2)));
  expect_everywhere(std::string("0123\0\0\0\0!", 9), 1, 2);
}

TEST_F(Replication, AWriteFromBeforeACutIsRefused) {
  finish(chain.cut(2, 0, 0));
  EXPECT_TRUE(fails_with(chain.await(chain.write(0, "late", 5)), ESTALE));
  expect_everywhere("", 5, 2);
}

TEST_F(Replication, AWriteFromBeforeACutIsStillRefusedOnceTheFenceIsForgotten) {
  const client::GrantPtr old = chain.grant();
  finish(chain.cut(2, 0, 0));
  chain.scheduler.advance(3h);
  ASSERT_EQ(chain.versions(head, raw(ChunkIndex::fence)).latest(), nullptr);
  EXPECT_TRUE(fails_with(chain.await(chain.write(0, "late", 0, old)), ESTALE));
}

TEST_F(Replication, TheFencesOfManyFilesShareAFewWrites) {
  std::vector<wire::Cut> cuts;
  for (uint64_t inode = 1; inode <= wire::max_cuts_per_request; ++inode) {
    cuts.emplace_back(InodeId{inode}, Epoch{2}, chain.grant()->expires_s, ChunkIndex::first, 0);
  }
  finish(chain.cut(cuts));
  for (const size_t node : {head, middle, tail}) {
    EXPECT_EQ(chain.counter(node, "chunk_writes"), cuts.size());
    EXPECT_LE(chain.machine(node).journal().writes, 8U);
    EXPECT_EQ(chain.machine(node).disk().syncs, 0U);
  }
}

TEST_F(Replication, ACutCatchesAWriteThatIsStillOnItsWayToTheDisk) {
  for (const size_t node : {head, middle, tail}) chain.machine(node).slow_writes(50ms);
  std::vector<MemoryChain::Future<Epoch>> writes;
  MemoryChain::Future<> cut;
  for (uint32_t index = 0; index < 200; ++index) {
    writes.push_back(chain.write(0, "racing", index));
    if (index == 100) cut = chain.cut(2, 0, 0);
    chain.scheduler.advance(2ms);
  }
  finish(cut);
  EXPECT_TRUE(chain.await(writes.front()));
  EXPECT_TRUE(fails_with(chain.await(writes.back()), ESTALE));
  for (uint32_t index = 0; index < writes.size(); ++index) expect_everywhere("", index, 2);
}

TEST_F(Replication, ARepeatedCutSparesWhatWasWrittenAfterIt) {
  finish(chain.write(0, "before"));
  finish(chain.cut(2, 0, 0));
  finish(chain.write(0, "after", 0, chain.grant(2)));
  finish(chain.cut(2, 0, 0));
  expect_everywhere("after", 0, 2);
}

TEST_F(Replication, ADelayedUpdateDoesNotBringARemovedChunkBack) {
  finish(chain.write(0, "ghost"));
  const Message delayed = last_request(tail, Method::update);
  finish(chain.cut(2, 0, 0));
  finish(chain.resend(delayed));
  expect_everywhere("", 0, 2);
}

TEST_F(Replication, AChunkTakenByACutIsNotAHoleToAnOlderReader) {
  finish(chain.write(0, "data"));
  finish(chain.cut(2, 0, 0));
  for (const size_t node : {head, middle, tail}) {
    EXPECT_TRUE(fails_with(chain.await(chain.read_at(node, 0, 1)), ESTALE));
  }
}

TEST_F(Replication, DataDamagedOnTheWayInIsRefused) {
  finish(chain.write(0, "good"));
  for (const auto& [node, method] : {std::pair(head, Method::write), {tail, Method::update}}) {
    Message damaged = last_request(node, method);
    damaged.call.payload = Buffer::copy_of("evil");
    EXPECT_TRUE(fails_with(chain.await(chain.resend(damaged)), EBADMSG, "checksum"));
  }
}

TEST_F(Replication, ARequestForAnotherVersionOfTheChainIsRefused) {
  finish(chain.write(0, "data"));
  Message stale = last_request(head, Method::write);
  auto request = must(wire::decode<wire::WriteRequestT>(stale.call.message.span()));
  request.chain_version = ChainVersion{6};
  stale.call.message = wire::encode(request);
  EXPECT_TRUE(fails_with(chain.await(chain.resend(stale)), EREMCHG, "version 7"));
}

TEST_F(Replication, AWriteIsNotSentAgainOnceItsLockIsLost) {
  Result<> lock;
  chain.before_resend = [&](Callback<> done) { done(lock); };
  treat(head, Method::write, Leg::request, Fate::lose);
  const auto write = chain.write(0, "too late");
  chain.scheduler.advance(10s);
  EXPECT_GT(count_requests(Method::write), 1);
  lock = fail(EIO, "the lock is lost");
  chain.release_held();
  EXPECT_TRUE(fails_with(chain.await(write), EIO, "lock"));
  expect_everywhere("");
}

TEST_F(Replication, ReadsAreBatchedAndSpreadOverAllReplicas) {
  finish(chain.write(0, std::string(mib, 'r')));
  std::vector<MemoryChain::Future<std::string>> reads(90);
  for (size_t i = 0; i < reads.size(); ++i) reads[i] = chain.read(i * 5000, 3000);
  for (const auto& read : reads) EXPECT_EQ(finish(read), std::string(3000, 'r'));
  EXPECT_EQ(count_requests(Method::read), 3);
  for (const size_t node : {head, middle, tail}) EXPECT_EQ(chain.counter(node, "chunk_reads"), 30);
}

TEST_F(Replication, AReadOutlastsTheLossOfEveryReplica) {
  finish(chain.write(0, "data"));
  chain.fate = [](const Message&) { return Fate::lose; };
  EXPECT_TRUE(fails_with(chain.await(chain.read(0, 4)), EIO, "gave up after 120 s"));
  const auto read = chain.read(0, 4);
  chain.scheduler.advance(100s);
  chain.fate = [](const Message& sent) { return sent.to == middle ? Fate::deliver : Fate::lose; };
  EXPECT_EQ(finish(read), "data");
}

// Writes from two clients, under lost messages and power cuts. Each chunk has one writer, so every
// acknowledged write says exactly what the chunk must hold.
TEST(ReplicationUnderFaults, ReplicasConvergeOnEveryAcknowledgedWrite) {
  for (uint64_t seed = 1; seed <= 20; ++seed) {
    SCOPED_TRACE(seed);
    MemoryChain chain;
    Random random(seed);
    for (const size_t node : {head, middle, tail}) chain.machine(node).slow_writes(2ms);
    chain.fate = [&](const Message&) { return random.below(10) == 0 ? Fate::lose : Fate::deliver; };
    std::array<std::string, 2> expected;
    for (int step = 0; step < 40; ++step) {
      const uint32_t index = random.below(2);
      const uint32_t offset = random.below(20'000);
      const std::string bytes(1 + random.below(9000), static_cast<char>('A' + step));
      const auto write = chain.write(offset, bytes, index, nullptr, index);
      chain.scheduler.advance(Duration(random.below(10'000'000)));
      if (random.below(3) == 0) chain.cut_power(random.below(3));
      must(chain.await(write));
      expected[index].resize(std::max(expected[index].size(), offset + bytes.size()));
      expected[index].replace(offset, bytes.size(), bytes);
    }
    chain.release_held();
    chain.scheduler.advance(30s);
    for (const size_t node : {head, middle, tail}) {
      for (const uint32_t index : {0, 1}) {
        EXPECT_EQ(chain.versions(node, index).pending, nullptr);
        EXPECT_TRUE(must(chain.await(chain.read_at(node, index))) == expected[index]);
      }
    }
  }
}

}  // namespace
}  // namespace spate::testing
