#include "unit/kvcache/store_fixture.h"

namespace spate::kvcache {
namespace {

TEST_F(CacheStore, ValuesOfAnyLengthComeBackAfterARestart) {
  const std::vector<size_t> lengths{1, 4095, 4096, 4097, 2 * mib, 2 * mib + 1, 5 * mib + 77};
  for (const size_t length : lengths) ASSERT_EQ(put(length, value_of(length, length)), 0);
  restart();
  for (const size_t length : lengths) EXPECT_TRUE(must(get(length)) == value_of(length, length));
  EXPECT_FALSE(has(2));
}

TEST_F(CacheStore, AValueShowsOnlyWhenAllItsPartsHaveArrived) {
  const std::string value = value_of(1, 5 * mib);
  ASSERT_EQ(put(1, "old"), 0);
  EXPECT_EQ(put_part(1, value, 99, 2), EINPROGRESS);
  EXPECT_EQ(put_part(1, value, 99, 0), EINPROGRESS);
  EXPECT_EQ(put_part(1, value, 99, 0), EINVAL);
  EXPECT_EQ(put_part(2, value, 99, 1), EINVAL);
  EXPECT_EQ(must(get(1)), "old");
  EXPECT_EQ(put_part(1, value, 99, 1), 0);
  EXPECT_TRUE(must(get(1)) == value);
  EXPECT_EQ(count(Count::entries), 1U);
}

TEST_F(CacheStore, AnAbandonedPutGivesItsSpaceBack) {
  EXPECT_EQ(put_part(1, value_of(1, 9 * mib), 99, 0), EINPROGRESS);
  EXPECT_GE(disk.reserved_bytes(), 9 * mib);
  scheduler.advance(40s);
  EXPECT_EQ(disk.reserved_bytes(), 0U);
}

TEST_F(CacheStore, ADeleteOutlastsACrash) {
  index.max_delay = 50ms;
  fill(0, 2, 100);
  EXPECT_TRUE(must(remove(0)).found.at(0));
  EXPECT_FALSE(must(remove(7)).found.at(0));
  restart();
  EXPECT_FALSE(has(0));
  EXPECT_TRUE(has(1));
}

TEST_F(CacheStore, AReportOfDamageSparesANewerValue) {
  ASSERT_EQ(put(1, "new"), 0);
  EXPECT_FALSE(must(remove(1, {{3, 1234}})).found.at(0));
  const uint32_t checksum = value_checksum(cache, key_of(1), Buffer::copy_of("new").span());
  EXPECT_TRUE(must(remove(1, {{3, checksum}})).found.at(0));
  EXPECT_EQ(count(Count::damaged), 1U);
}

TEST_F(CacheStore, ASlowReadKeepsItsBlocksFromOtherValues) {
  fill(0, 1, mib);
  disk.read_delay = 5s;
  Result<std::string> slow = fail(EINPROGRESS, "not yet");
  start_get(0, mib, [&](Result<std::string> value) { slow = std::move(value); });
  must(remove(0));
  fill(1, 8, mib);
  scheduler.advance(6s);
  EXPECT_TRUE(must(slow) == value_of(0, mib));
}

TEST_F(CacheStore, AValueThatIsReadTwiceIsKeptInMemoryUntilItIsReplaced) {
  options.memory_bytes = 4 * mib;
  restart();
  fill(0, 1, 3 * mib);
  for (int round = 0; round < 4; ++round) EXPECT_TRUE(must(get(0)) == value_of(0, 3 * mib));
  EXPECT_EQ(disk.reads, 4U);
  EXPECT_EQ(count(Count::memory_hits), 2U);
  ASSERT_EQ(put(0, "new"), 0);
  EXPECT_EQ(must(get(0)), "new");
}

TEST_F(CacheStore, AFloodOfShortGetsWaitsItsTurn) {
  fill(0, 1, 16);
  disk.read_delay = 1s;
  size_t answered = 0;
  for (int i = 0; i < 10'000; ++i) {
    start_get(0, 16, [&](const Result<std::string>& value) { answered += value ? 1 : 0; });
  }
  EXPECT_EQ(disk.reads, 4096U);
  scheduler.advance(4s);
  EXPECT_EQ(answered, 10'000U);
}

TEST_F(CacheStore, FailuresOfTheDiskAreMissesAndFailedPuts) {
  fill(0, 2, 100);
  disk.fail_reads = disk.fail_writes = true;
  EXPECT_FALSE(has(0));
  EXPECT_EQ(put(1, "new"), EIO);
  disk.fail_reads = disk.fail_writes = false;
  EXPECT_EQ(must(get(1)), value_of(1, 100));
  EXPECT_EQ(count(Count::entries), 1U);
}

TEST_F(CacheStore, WithAFailedIndexNoChangeIsAcknowledgedAndTheSpaceIsGivenBack) {
  fill(0, 4, mib);
  index.fail_writes = true;
  EXPECT_TRUE(fails_with(remove(0), EIO, "index cannot be written"));
  scheduler.advance(5s);
  EXPECT_TRUE(store->fault().has_value());
  EXPECT_EQ(disk.reserved_bytes(), 0U);
}

TEST_F(CacheStore, ADamagedOrForeignIndexIsRefused) {
  fill(0, 1, 100);
  EXPECT_TRUE(fails_with(Store::open(scheduler, disk, index, {.disk = DiskId{2}}), EBADMSG));
  std::string& record = index.contents.rbegin()->second;
  record[record.size() / 2] ^= 1;
  EXPECT_TRUE(fails_with(Store::open(scheduler, disk, index, options), EBADMSG));
  record = wire::seal_record(Buffer::copy_of("later"), wire::record_format + 1);
  EXPECT_TRUE(fails_with(Store::open(scheduler, disk, index, options), EPROTONOSUPPORT));
}

TEST_F(CacheStore, MalformedRequestsAreRefused) {
  const auto try_put = [&](wire::CacheValue value, uint32_t part, size_t payload_bytes) {
    wire::CachePutRequestT request;
    request.target = target();
    request.items = {{key_of(1), 1, value, part}};
    return await<wire::CachePutReplyT>([&](auto done) {
      store->put(request, Buffer::allocate_pages(payload_bytes), std::move(done));
    });
  };
  EXPECT_TRUE(fails_with(try_put({0, 0}, 0, 1), EINVAL));
  EXPECT_TRUE(fails_with(try_put({UINT32_MAX, 0}, 0, 1), EINVAL));
  EXPECT_TRUE(fails_with(try_put({10, 0}, 64, 10), EINVAL));
  EXPECT_TRUE(fails_with(try_put({10, 0}, 0, 9), EINVAL));
  EXPECT_TRUE(fails_with(remove(1, {{}, {}}), EINVAL));

  wire::CacheGetRequestT get;
  get.target = target();
  get.items = {{key_of(1), 0, 100}};
  EXPECT_TRUE(fails_with(await<io::Reply>([&](auto done) { store->get(get, 99, std::move(done)); }),
                         EINVAL));

  wire::CacheStatsRequestT stats;
  stats.target = target();
  stats.counted = std::make_unique<wire::CacheStatsT>();
  stats.counted->counts.assign(100, 5);
  store->stats(stats);
  EXPECT_EQ(count(Count::used_bytes), 0U);
  EXPECT_EQ(count(Count::hits), 5U);
}

// The model knows the last acknowledged value of each key. A get gives that or nothing.
TEST_F(CacheStore, RandomChangesAndCrashesNeverBringBackAnOldValue) {
  disk.max_delay = index.max_delay = 2ms;
  settings().capacity_bytes = 2 * mib;
  options.memory_bytes = 256 * kib;
  restart();
  Random random(7);
  std::map<uint64_t, std::string> model;
  size_t hits = 0;
  for (uint64_t step = 0; step < 4000; ++step) {
    const uint64_t key = random.below(60);
    if (const uint64_t dice = random.below(100); dice < 40) {
      model[key] = value_of(step, 1 + random.below(dice < 4 ? 600 * kib : 40 * kib));
      ASSERT_EQ(put(key, model[key]), 0);
    } else if (dice < 50) {
      must(remove(key));
      model.erase(key);
    } else if (dice < 52) {
      restart();
    } else if (const Result<std::string> value = get(key)) {
      ASSERT_TRUE(model.contains(key) && *value == model[key]) << step;
      ++hits;
    }
    ASSERT_LE(count(Count::used_bytes), 2 * mib);
  }
  EXPECT_GT(hits, 1000U);
}

}  // namespace
}  // namespace spate::kvcache
