#include "unit/chain/chain_test.h"

namespace spate::testing {
namespace {

using enum wire::ReplicaState;

class Recovery : public ChainTest {
 protected:
  using ChainTest::ChainTest;
};

TEST_F(Recovery, ANodeWhoseLeaseHasRunOutAnswersNeitherReadsNorVersionQueries) {
  finish(chain.write(0, "data"));
  chain.service(tail).renew(chain.routing(), chain.scheduler.now() + 1s);
  expect_everywhere("data");
  treat(middle, Method::update, Leg::request, Fate::hold);
  chain.write(0, "more");
  chain.scheduler.advance(1s);
  EXPECT_TRUE(fails_with(chain.await(chain.read_at(tail)), EAGAIN, "manager"));
  EXPECT_TRUE(fails_with(chain.await(chain.read_at(head)), EAGAIN, "manager"));
  EXPECT_EQ(finish(chain.read(0, 4)), "data");
}

TEST_F(Recovery, ANewTailDoesNotHideWhatTheOldOneCommitted) {
  finish(chain.write(0, "old"));
  treat(tail, Method::update, Leg::reply, Fate::hold);
  const auto write = chain.write(0, "new");
  chain.scheduler.advance(10ms);
  ASSERT_EQ(finish(chain.read_at(tail)), "new");

  chain.arrange({{head, serving}, {middle, serving}, {tail, offline}});
  EXPECT_TRUE(fails_with(chain.await(chain.read_at(middle)), EAGAIN));
  EXPECT_EQ(finish(chain.read(0, 3)), "new");
  finish(write);
}

TEST_F(Recovery, ATailThatCommittedAndDiedBeforeAnsweringRejoinsWithNothingToCopy) {
  treat(tail, Method::update, Leg::reply, Fate::lose);
  const auto write = chain.write(0, "committed at the tail");
  chain.scheduler.advance(1ms);
  chain.cut_power(tail);
  chain.arrange({{head, serving}, {middle, serving}, {tail, offline}});
  chain.release_held();
  finish(write);
  rejoin(head, middle, tail);
  expect_everywhere("committed at the tail");
  EXPECT_EQ(chain.counter(middle, "resynced_bytes"), 0);
}

TEST_F(Recovery, AReturningReplicaGetsOnlyWhatDiffersWhetherWrittenTruncatedOrRemoved) {
  constexpr uint32_t chunks = 1200;  // Several pages.
  for (uint32_t index = 0; index < chunks; ++index) finish(chain.write(0, "0123456789", index));
  chain.arrange({{head, serving}, {middle, serving}, {tail, offline}});
  finish(chain.write(0, "AB", 600));
  finish(chain.cut(2, chunks - 2, 4));
  rejoin(head, middle, tail);

  EXPECT_EQ(chain.counter(middle, "resynced_bytes"), 10 + 4);
  expect_everywhere("AB23456789", 600, 2);
  expect_everywhere("0123", chunks - 2, 2);
  expect_everywhere("", chunks - 1, 2);
  EXPECT_TRUE(fails_with(chain.await(chain.read_at(tail, chunks - 1, 1)), ESTALE));
}

TEST_F(Recovery, AReplicaThatWasAwayUntilARemovalWasForgottenDropsTheChunk) {
  finish(chain.write(0, "removed meanwhile"));
  chain.arrange({{head, serving}, {middle, serving}, {tail, offline}});
  finish(chain.cut(2, 0, 0));
  chain.scheduler.advance(3h);
  ASSERT_EQ(chain.versions(middle).latest(), nullptr);
  rejoin(head, middle, tail);
  expect_everywhere("", 0, 2);
}

TEST_F(Recovery, AFormerHeadLosesTheVersionThatItNeverForwarded) {
  finish(chain.write(0, "kept"));
  chain.fate = [](const Message& sent) { return sent.to == head ? Fate::deliver : Fate::lose; };
  EXPECT_TRUE(fails_with(chain.await(chain.write(0, "lost")), EIO));
  chain.arrange({{middle, serving}, {tail, serving}, {head, offline}});
  chain.release_held();
  rejoin(middle, tail, head);
  expect_everywhere("kept");
}

TEST_F(Recovery, AHeadThatRejoinsInTheMiddleOfAWriteDoesNotAcknowledgeIt) {
  chain.machine(head).slow_writes(1s);
  const auto write = chain.write(0, "data");
  chain.scheduler.advance(1ms);
  ASSERT_EQ(chain.counter(head, "chunk_writes"), 1);
  ASSERT_EQ(chain.versions(head).latest(), nullptr);
  chain.arrange({{middle, serving}, {tail, serving}, {head, syncing}});
  finish(write);
  EXPECT_EQ(finish(chain.read_at(tail)), "data");
}

TEST_F(Recovery, AMiddleThatRejoinsInTheMiddleOfAnUpdateDoesNotAcknowledgeIt) {
  chain.machine(middle).slow_writes(1s);
  const auto write = chain.write(0, "data");
  chain.scheduler.advance(1ms);
  ASSERT_EQ(chain.counter(middle, "chunk_writes"), 1);
  ASSERT_EQ(chain.versions(middle).latest(), nullptr);
  chain.arrange({{head, serving}, {tail, serving}, {middle, syncing}});
  finish(write);
  EXPECT_EQ(finish(chain.read_at(tail)), "data");
}

TEST_F(Recovery, ADelayedCopyFromAResyncDoesNotUndoALaterWrite) {
  chain.arrange({{head, serving}, {middle, serving}, {tail, offline}});
  finish(chain.write(0, "early"));
  chain.arrange({{head, serving}, {middle, serving}, {tail, syncing}});
  await_resync(middle);
  const Message delayed = last_request(tail, Method::update);
  finish(chain.write(0, "later"));
  finish(chain.resend(delayed));
  chain.arrange({{head, serving}, {middle, serving}, {tail, serving}});
  expect_everywhere("later");
}

TEST_F(Recovery, ADelayedRollbackDoesNotUndoAVersionThatHasSinceBeenAcknowledged) {
  finish(chain.write(0, "old"));
  treat(tail, Method::update, Leg::request, Fate::lose);
  const auto write = chain.write(0, "new");
  chain.scheduler.advance(1ms);
  // The middle returns as the last member, with a version that the tail has not seen yet.
  chain.fate = [](const Message& sent) {
    return sent.call.method == Method::update ? Fate::lose : Fate::deliver;
  };
  chain.arrange({{head, serving}, {tail, serving}, {middle, syncing}});
  chain.scheduler.advance(1ms);
  const Message rollback = last_request(middle, Method::update);
  ASSERT_TRUE(must(wire::decode<wire::UpdateRequestT>(rollback.call.message.span())).replaces_base);

  chain.release_held();
  finish(write);
  await_resync(tail);
  finish(chain.resend(rollback));
  chain.arrange({{head, serving}, {tail, serving}, {middle, serving}});
  expect_everywhere("new");
}

TEST_F(Recovery, AChunkThatTheOnlySourceCannotReadHoldsUpNoResyncAndIsMendedLater) {
  chain.arrange({{head, serving}, {middle, serving}, {tail, offline}});
  finish(chain.write(0, "data"));
  chain.machine(head).settle();
  chain.machine(head).disk().fail_reads = true;
  chain.arrange({{head, serving}, {tail, syncing}, {middle, offline}});
  await_resync(head);
  chain.arrange({{head, serving}, {tail, serving}, {middle, offline}});
  EXPECT_TRUE(fails_with(chain.await(chain.read(0, 4)), EIO));

  rejoin(head, tail, middle);
  chain.machine(head).disk().fail_reads = false;
  for (int i = 0; i < 20; ++i) EXPECT_EQ(finish(chain.read(0, 4)), "data");
  chain.scheduler.advance(1s);
  expect_everywhere("data");
}

TEST_F(Recovery, OneReplicaServesReadsButTakesNoWritesUntilAnotherHasSynced) {
  finish(chain.write(0, "data"));
  chain.arrange({{head, serving}, {middle, syncing}, {tail, offline}});
  const auto write = chain.write(0, "more");
  await_resync(head);
  chain.scheduler.advance(10s);
  EXPECT_FALSE(*write);
  EXPECT_EQ(finish(chain.read(0, 4)), "data");
  EXPECT_TRUE(fails_with(chain.await(chain.read_at(middle)), EREMCHG));
  chain.arrange({{head, serving}, {middle, serving}, {tail, offline}});
  finish(write);
}

TEST_F(Recovery, ALeavingReplicaStillGetsWritesAndDropsItsChunksOnceRemoved) {
  chain.arrange({{head, leaving}, {middle, serving}, {tail, serving}});
  finish(chain.write(0, "data"));
  EXPECT_TRUE(fails_with(chain.await(chain.read_at(head)), EREMCHG));
  chain.arrange({{middle, serving}, {tail, serving}, {head, offline}});
  chain.scheduler.advance(1min);
  EXPECT_EQ(chain.machine(head).store().usage().used_bytes, block_bytes);
  chain.arrange({{middle, serving}, {tail, serving}});
  chain.scheduler.advance(1s);
  EXPECT_EQ(chain.machine(head).store().usage().used_bytes, 0);
  EXPECT_EQ(finish(chain.read(0, 4)), "data");
}

TEST_F(Recovery, ReplicasDamagedInDifferentBlocksMendEachOtherAfterReads) {
  const std::string bytes(3 * block_bytes, 'd');
  finish(chain.write(0, bytes));
  for (const size_t node : {head, middle, tail}) damage(node, node * block_bytes + 7);
  EXPECT_TRUE(fails_with(chain.await(chain.read(0, bytes.size())), EIO));
  chain.scheduler.advance(1s);
  expect_everywhere(bytes);
  for (const size_t node : {head, middle, tail})
    EXPECT_EQ(chain.counter(node, "repaired_chunks"), 1);
}

TEST_F(Recovery, RotUnderACachedChunkIsFoundByAVerification) {
  finish(chain.write(0, "hot"));
  for (int i = 0; i < 5; ++i) expect_everywhere("hot");
  EXPECT_EQ(chain.counter(middle, "disk_reads"), 2);
  damage(middle, 1);
  wire::VerifyRequestT request;
  request.key = wire::ChunkKey(MemoryChain::inode, MemoryChain::chain, ChunkIndex::first);
  chain.service(middle).verify(request, [](auto reply) { EXPECT_TRUE(must(reply).repaired); });
  chain.scheduler.advance(1s);
  EXPECT_EQ(chain.counter(middle, "repaired_chunks"), 1);
}

TEST_F(Recovery, AWriteIntoADamagedBlockWaitsForItsRepair) {
  finish(chain.write(0, "0123456789"));
  damage(head, 2);
  damage(tail, 1);
  finish(chain.write(8, "AB"));
  expect_everywhere("01234567AB");
  for (const size_t node : {head, tail}) EXPECT_EQ(chain.counter(node, "repaired_chunks"), 1);
}

TEST_F(Recovery, ABlockThatIsBeyondRepairIsCopiedAsItIsAndStaysAnError) {
  finish(chain.write(0, "0123456789"));
  chain.arrange({{head, serving}, {middle, serving}, {tail, offline}});
  finish(chain.write(0, std::string(2 * block_bytes, 'x'), 1));
  for (const size_t node : {head, middle}) damage(node, 2 * block_bytes);
  rejoin(head, middle, tail);
  chain.scheduler.advance(1s);
  EXPECT_EQ(chain.service(middle).status().report.damaged_chunks, 1);
  EXPECT_NE(finish(chain.read_at(tail, 1)), std::string(2 * block_bytes, 'x'));
  wire::VerifyRequestT request;
  request.disk = MemoryChain::disk_id(tail);
  request.key = MemoryChain::key(1);
  EXPECT_TRUE(fails_with(chain.await(chain.resend({tail, io::make_call(request, 1s)})), EBADMSG));

  finish(chain.write(block_bytes, std::string(block_bytes, 'x'), 1));
  chain.scheduler.advance(2s);
  expect_everywhere(std::string(2 * block_bytes, 'x'), 1);
  EXPECT_EQ(chain.service(middle).status().report.damaged_chunks, 0);
}

TEST_F(Recovery, OneReadAtATimeSteersRoundASlowReplica) {
  finish(chain.write(0, "data"));
  treat(middle, Method::read, Leg::reply, Fate::delay);
  for (int i = 0; i < 300; ++i) finish(chain.read(0, 4));
  EXPECT_LE(chain.counter(middle, "chunk_reads"), 2);

  chain.release_held();
  chain.scheduler.advance(10s);
  for (int i = 0; i < 300; ++i) finish(chain.read(0, 4));
  EXPECT_GT(chain.counter(middle, "chunk_reads"), 50);
}

class PacedRecovery : public Recovery {
 protected:
  PacedRecovery() : Recovery({.resync_bytes_per_s = 64 * kib, .scrub_interval = 1h}) {}
};

TEST_F(PacedRecovery, AResyncKeepsToItsRateWhileWritesAndCutsGoThrough) {
  const std::string bytes(64 * kib, 'r');
  chain.arrange({{head, serving}, {middle, serving}, {tail, offline}});
  for (uint32_t index = 0; index < 30; ++index) finish(chain.write(0, bytes, index));
  chain.arrange({{head, serving}, {middle, serving}, {tail, syncing}});
  chain.scheduler.advance(9500ms);
  EXPECT_EQ(chain.counter(middle, "resynced_bytes"), 10 * bytes.size());

  finish(chain.cut(2, 25, 100));
  finish(chain.write(0, "W", 20, chain.grant(2)));
  await_resync(middle);
  chain.arrange({{head, serving}, {middle, serving}, {tail, serving}});
  expect_everywhere("W" + bytes.substr(1), 20, 2);
  expect_everywhere(bytes.substr(0, 100), 25, 2);
  expect_everywhere("", 26, 2);
}

TEST_F(PacedRecovery, TheScrubRepairsWhatNobodyReads) {
  finish(chain.write(0, "cold data"));
  chain.scheduler.advance(30min);
  damage(middle, 2);
  chain.scheduler.advance(1h);
  EXPECT_EQ(chain.counter(middle, "repaired_chunks"), 1);
  expect_everywhere("cold data");
}

}  // namespace
}  // namespace spate::testing
