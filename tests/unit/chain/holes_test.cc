#include "support/mutations.h"
#include "unit/chain/chain_test.h"

namespace spate::testing {
namespace {

using enum wire::ReplicaState;

class Holes : public ChainTest {
 protected:
  using Data = std::vector<wire::MappedData>;

  static wire::MappedData data_at(uint32_t index, uint32_t offset, uint32_t end) {
    return {ChunkIndex{index}, {offset, end}};
  }

  Result<wire::MapReplyT> map_at(size_t node) {
    return chain.service(node).map(chain.map_request(node));
  }

  void expect_data_everywhere(const Data& data, uint64_t blocks) {
    chain.scheduler.advance(1s);
    for (const size_t node : {head, middle, tail}) {
      EXPECT_EQ(must(map_at(node)).data, data) << "on node " << node;
      EXPECT_EQ(chain.machine(node).store().usage().used_bytes, blocks * block_bytes);
    }
  }

  // The request of an earlier write, as another client would have sent it.
  static Message from_client(Message write, uint64_t client) {
    auto request = must(wire::decode<wire::WriteRequestT>(write.call.message.span()));
    request.id = {ClientId{client}, 1};
    write.call.message = wire::encode(request);
    return write;
  }

  std::string bytes = random_bytes(16 * kib, 1);
};

TEST_F(Holes, APunchZerosAndFreesOnEveryReplicaAndShortensAtTheEnd) {
  finish(chain.write(0, bytes));
  finish(chain.punch(100, 8 * kib));
  expect_everywhere(bytes.replace(100, 8 * kib, 8 * kib, '\0'));
  expect_data_everywhere({data_at(0, 0, 4 * kib), data_at(0, 8 * kib, 16 * kib)}, 3);
  finish(chain.punch(9000, mib));
  expect_everywhere(bytes.substr(0, 9000));
  finish(chain.punch(10'000, 5));
  expect_everywhere(bytes.substr(0, 9000));
}

TEST_F(Holes, APunchFollowsItsClientsEarlierWritesAndPrecedesItsLaterOnes) {
  chain.write(0, "0123456789");
  chain.punch(2, 6);
  finish(chain.write(4, "ab"));
  expect_everywhere(std::string("01\0\0ab\0\0", 8) + "89");
}

TEST_F(Holes, ALateCopyOfAPunchThatFoundNothingSparesALaterWrite) {
  finish(chain.punch(0, 100));
  const Message punch = last_request(head, Method::write);
  finish(chain.write(0, "later", 0, nullptr, 1));
  finish(chain.resend(punch));
  expect_everywhere("later");
}

TEST_F(Holes, AChunkPunchedToNothingIsForgottenButNoOlderWriteComesBack) {
  finish(chain.write(0, bytes, 0, nullptr, 1));
  const Message write = last_request(head, Method::write);
  finish(chain.punch(0, 8 * kib));
  finish(chain.punch(12 * kib, 4 * kib));
  finish(chain.punch(8 * kib, 4 * kib));
  chain.scheduler.advance(59min);
  finish(chain.resend(write));
  expect_data_everywhere({}, 0);

  chain.scheduler.advance(70min);
  for (const size_t node : {head, middle, tail}) EXPECT_EQ(chain.versions(node).latest(), nullptr);
  EXPECT_TRUE(fails_with(chain.await(chain.resend(write)), ESTALE, "expired"));
}

TEST_F(Holes, AnOlderEpochNeitherPunchesNorMaps) {
  finish(chain.write(0, "kept"));
  finish(chain.cut(2, 1, 0));
  EXPECT_TRUE(fails_with(chain.await(chain.punch(0, 4)), ESTALE));
  EXPECT_TRUE(fails_with(chain.await(chain.map()), ESTALE));
  expect_everywhere("kept", 0, 2);
}

TEST_F(Holes, AResyncCarriesHolesAsHolesAndZerosAsData) {
  finish(chain.write(0, bytes));
  finish(chain.write(0, bytes, 1));
  chain.arrange({{head, serving}, {middle, serving}, {tail, offline}});
  finish(chain.write(0, std::string(4 * kib, '\0')));
  finish(chain.punch(4 * kib, 8 * kib));
  finish(chain.punch(0, 16 * kib, 1));
  rejoin(head, middle, tail);
  expect_everywhere(bytes.replace(0, 12 * kib, 12 * kib, '\0'));
  expect_data_everywhere({data_at(0, 0, 4 * kib), data_at(0, 12 * kib, 16 * kib)}, 2);
}

TEST_F(Holes, APunchIntoADamagedBlockWaitsForItsRepairWhichKeepsTheHoles) {
  finish(chain.write(0, bytes));
  finish(chain.punch(4 * kib, 8 * kib));
  damage(middle, 2000);
  finish(chain.punch(10, 10));
  EXPECT_EQ(chain.counter(middle, "repaired_chunks"), 1);
  expect_everywhere(bytes.replace(4 * kib, 8 * kib, 8 * kib, '\0').replace(10, 10, 10, '\0'));
  expect_data_everywhere({data_at(0, 0, 4 * kib), data_at(0, 12 * kib, 16 * kib)}, 2);
}

TEST_F(Holes, AMapComesInPages) {
  for (const uint32_t index : {3U, 1000U, 4'000'000'000U}) finish(chain.write(5000, "x", index));
  const wire::MapReplyT first = finish(chain.map(0, 2));
  EXPECT_EQ(first.data, (Data{data_at(3, 4096, 5001), data_at(1000, 4096, 5001)}));
  const wire::MapReplyT second = finish(chain.map(raw(first.next), 2));
  EXPECT_EQ(second.data, Data{data_at(4'000'000'000U, 4096, 5001)});
  EXPECT_EQ(second.next, ChunkIndex::fence);
}

TEST_F(Holes, APendingVersionIsAllData) {
  treat(tail, Method::update, Leg::reply, Fate::hold);
  chain.write(5000, "committed at the tail");
  chain.scheduler.advance(10ms);
  EXPECT_EQ(must(map_at(head)).data, Data{data_at(0, 0, wire::max_chunk_bytes)});
}

TEST_F(Holes, OnlyAServingReplicaWithALeaseAnswersAMap) {
  finish(chain.write(0, "data"));
  chain.arrange({{head, serving}, {middle, serving}, {tail, syncing}});
  chain.service(head).renew(chain.routing(), chain.scheduler.now());
  EXPECT_TRUE(fails_with(map_at(tail), EREMCHG));
  EXPECT_TRUE(fails_with(map_at(head), EAGAIN, "manager"));
  for (int i = 0; i < 8; ++i) EXPECT_EQ(finish(chain.map()).data, Data{data_at(0, 0, 4)});
  chain.fate = [](const Message&) { return Fate::lose; };
  EXPECT_TRUE(fails_with(chain.await(chain.map()), EIO, "gave up"));
}

TEST_F(Holes, RangesOutsideAnyFileAreRefused) {
  EXPECT_TRUE(fails_with(chain.await(chain.punch(1, UINT32_MAX)), EINVAL));
  EXPECT_TRUE(fails_with(chain.await(chain.punch(0, 0)), EINVAL));
  wire::MapRequestT request = chain.map_request(head);
  request.last = ChunkIndex::fence;
  EXPECT_TRUE(fails_with(chain.service(head).map(request), EINVAL));
}

TEST_F(Holes, ALateCopyIsRecognisedThoughTheChunkHasForgottenItsWriter) {
  finish(chain.write(0, "old"));
  const Message old = last_request(head, Method::write);
  finish(chain.write(0, "new"));
  finish(chain.write(3, "!", 0, nullptr, 1));
  const Message other = last_request(head, Method::write);
  for (uint64_t client = 100; client < 100 + 2 * chain::remembered_writers; ++client) {
    finish(chain.resend(from_client(other, client)));
  }
  finish(chain.resend(old));
  expect_everywhere("new!");
  finish(chain.write(0, "N"));
  expect_everywhere("New!");
}

TEST(DisplacedWrites, HoldForOneVersionOfTheChainAndWithinTheLimit) {
  chain::DisplacedWrites displaced(2);
  const wire::ChunkKey key = MemoryChain::key();
  const ChainVersion version{7};
  for (const uint64_t client : {1, 2, 1, 3}) displaced.add(key, version, {ClientId{client}, 5});
  EXPECT_TRUE(displaced.covers(key, version, {ClientId{1}, 5}));
  EXPECT_FALSE(displaced.covers(key, version, {ClientId{1}, 6}));
  EXPECT_FALSE(displaced.covers(key, ChainVersion{8}, {ClientId{1}, 5}));
  EXPECT_FALSE(displaced.covers(key, version, {ClientId{2}, 5}));
}

}  // namespace
}  // namespace spate::testing
