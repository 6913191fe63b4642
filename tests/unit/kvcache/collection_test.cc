#include "unit/kvcache/store_fixture.h"

namespace spate::kvcache {
namespace {

using CacheCollection = CacheStore;

TEST_F(CacheCollection, TheLeastRecentlyUsedGoFirstAndTheCacheStaysNearItsCapacity) {
  fill(0, 256, 256 * kib);
  for (uint64_t key = 256; key < 768; ++key) {
    ASSERT_TRUE(has(3));
    fill(key, 1, 256 * kib);
    ASSERT_LE(count(Count::used_bytes), 64 * mib);
    ASSERT_GE(count(Count::used_bytes), 62 * mib);
    ASSERT_LE(disk.reserved_bytes(), 70 * mib);
  }
  EXPECT_FALSE(has(4));
  EXPECT_TRUE(has(600));
  EXPECT_EQ(count(Count::evictions) + count(Count::entries), 768U);
}

TEST_F(CacheCollection, ValuesExpireFromWhenTheyWerePutEvenAcrossARestart) {
  settings().ttl_ms = 60'000;
  fill(0, 1500, 10);
  publish();
  scheduler.advance(40s);
  fill(0, 1, 10);
  restart();
  EXPECT_TRUE(has(1));
  scheduler.advance(21s);
  EXPECT_EQ(count(Count::expirations), 1499U);
  EXPECT_FALSE(has(1));
  EXPECT_TRUE(has(0));
}

TEST_F(CacheCollection, ASmallerCapacityTakesEffectWithoutAPut) {
  fill(0, 32, mib);
  settings().capacity_bytes = 4 * mib;
  publish();
  scheduler.advance(5s);
  EXPECT_EQ(count(Count::entries), 4U);
  EXPECT_TRUE(has(31));
  EXPECT_LE(disk.reserved_bytes(), 13 * mib);
}

TEST_F(CacheCollection, ADiskHoldsOneValueThatIsLargerThanItsShare) {
  settings().capacity_bytes = mib;
  publish();
  fill(0, 2, 3 * mib);
  EXPECT_FALSE(has(0));
  EXPECT_TRUE(has(1));
}

TEST_F(CacheCollection, ACacheThatWasDroppedWhileTheDiskWasAwayLeavesNothing) {
  fill(0, 1200, 5000);
  catalog.caches.clear();
  restart();
  scheduler.advance(5s);
  EXPECT_EQ(disk.reserved_bytes(), 0U);
  EXPECT_EQ(index.contents.size(), 1U);
}

TEST_F(CacheCollection, ADisksCountsOutliveACacheThatIsDropped) {
  fill(0, 12, 5000);
  catalog.caches.clear();
  store->follow(catalog);
  scheduler.advance(5s);
  EXPECT_EQ(store->total()[Count::puts], 12U);
  EXPECT_EQ(store->total()[Count::used_bytes], 0U);
}

TEST_F(CacheCollection, FilesGetTheirSpaceBeforeTheyAreToldToGoOn) {
  disk.host_bytes = (256 + 40) * mib;
  fill(0, 60, mib);
  EXPECT_LE(disk.reserved_bytes(), 38 * mib);
  EXPECT_GE(count(Count::entries), 36U);

  must(await<void>([&](Callback<> done) {
    store->make_way(30 * mib, [&, done = std::move(done)]() mutable {
      EXPECT_GE(disk.room_bytes(), (256 + 30) * mib);
      done({});
    });
  }));
  EXPECT_TRUE(has(59));
  EXPECT_FALSE(has(40));

  disk.host_bytes = 256 * mib;
  scheduler.advance(1s);
  EXPECT_EQ(disk.reserved_bytes(), 0U);
  EXPECT_EQ(put(1, "x"), ENOSPC);
}

TEST_F(CacheCollection, FilesAreNotKeptWaitingByAPutThatNeverEnds) {
  disk.host_bytes = (256 + 40) * mib;
  publish();
  EXPECT_EQ(put_part(1, value_of(1, 30 * mib), 99, 0), EINPROGRESS);
  must(await<void>([&](Callback<> done) {
    store->make_way(gib, [done = std::move(done)]() mutable { done({}); });
  }));
  EXPECT_EQ(disk.reserved_bytes(), 0U);
}

TEST_F(CacheCollection, CachesShareWhatFilesLeaveOfTheCapacityByRecency) {
  uint64_t file_bytes = 0;
  options.capacity_bytes = 16 * mib;
  options.file_bytes = [&] { return file_bytes; };
  add_cache(CacheId{11}, 64 * mib);
  restart();
  fill(0, 8, mib);
  cache = CacheId{11};
  fill(0, 8, mib);
  file_bytes = 6 * mib;
  scheduler.advance(1s);
  EXPECT_EQ(disk.reserved_bytes(), 10 * mib);
  EXPECT_EQ(count(Count::entries), 8U);
  cache = first_cache;
  EXPECT_EQ(count(Count::entries), 2U);
}

TEST_F(CacheCollection, GivingBackALittleCostsLittleHoweverTheEntriesWereUsed) {
  uint64_t file_bytes = 0;
  options.capacity_bytes = 32 * mib;
  options.file_bytes = [&] { return file_bytes; };
  restart();
  fill(0, 1600, 20 * kib);
  for (uint64_t step = 0; step < 1600; ++step) ASSERT_TRUE(has(step * 601 % 1600));
  file_bytes = 2 * mib;
  scheduler.advance(1s);
  EXPECT_EQ(disk.reserved_bytes(), 30 * mib);
  EXPECT_GE(count(Count::used_bytes), 27 * mib);
}

TEST_F(CacheCollection, AValueIsScatteredWhenTheRoomCannotGrow) {
  options.capacity_bytes = 8 * mib;
  restart();
  fill(0, 512, 16 * kib);
  for (uint64_t key = 0; key < 512; key += 2) must(remove(key));
  const std::string value = value_of(1, 3 * mib + 5);
  ASSERT_EQ(put(1000, value), 0);
  restart();
  EXPECT_TRUE(must(get(1000)) == value);
  for (uint64_t key = 1; key < 512; key += 2) EXPECT_TRUE(has(key));
}

class CachePlacement : public CacheStore {
 protected:
  const std::vector<wire::CacheDisk> alone = catalog.disks;
  const std::vector<wire::CacheDisk> pair{alone.front(), {DiskId{2}, NodeId{2}}};

  bool is_shared_away(uint64_t key) const { return owners_of(key_of(key), pair, 1).front() == 1; }
};

TEST_F(CachePlacement, AKeyThatLeavesAndComesBackIsAMissAndTheOthersStay) {
  fill(0, 1500, 10);
  place_on(pair);
  publish();
  place_on(alone);
  restart();
  for (uint64_t key = 0; key < 1500; ++key) ASSERT_EQ(has(key), !is_shared_away(key)) << key;
}

TEST_F(CachePlacement, ADiskThatMissedAPlacementServesNothingFromBeforeIt) {
  fill(0, 1500, 10);
  place_on(pair);
  place_on(alone);
  for (int crashes = 0; crashes < 2; ++crashes) {
    restart();
    for (uint64_t key = 0; key < 1500; ++key) {
      start_get(key, 10, [](const Result<std::string>& value) { EXPECT_FALSE(value); });
    }
  }
  fill(0, 1, 10);
  scheduler.advance(1s);
  restart();
  EXPECT_EQ(count(Count::entries), 1U);
  EXPECT_TRUE(has(0));
}

TEST_F(CachePlacement, APutThatSpansAChangeFails) {
  const std::string value = value_of(1, 3 * mib);
  EXPECT_EQ(put_part(1, value, 99, 0), EINPROGRESS);
  place_on(pair);
  publish();
  EXPECT_EQ(put_part(1, value, 99, 1), EREMCHG);
  EXPECT_FALSE(has(1));
}

}  // namespace
}  // namespace spate::kvcache
