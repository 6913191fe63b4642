#include "kvcache/placement.h"

#include <gmock/gmock.h>

#include "unit/kvcache/store_fixture.h"

namespace spate::kvcache {
namespace {

std::vector<wire::CacheDisk> two_disks_on_each(uint32_t nodes) {
  std::vector<wire::CacheDisk> disks;
  disks.reserve(2UL * nodes);
  for (uint32_t i = 0; i < 2 * nodes; ++i)
    disks.emplace_back(DiskId{mix64(i + 1)}, NodeId{i / 2 + 1});
  return disks;
}

TEST(KeyPlacement, KeysSpreadEvenlyAndMoveOnlyToANewNode) {
  const auto before = two_disks_on_each(4);
  const auto after = two_disks_on_each(5);
  std::vector<int> held(after.size());
  for (uint64_t key = 0; key < 20'000; ++key) {
    const uint32_t owner = owners_of(key_of(key), after, 1).at(0);
    ++held[owner];
    ASSERT_TRUE(owner >= before.size() || owner == owners_of(key_of(key), before, 1).at(0));
  }
  EXPECT_THAT(held, ::testing::Each(::testing::AllOf(::testing::Gt(1850), ::testing::Lt(2150))));
}

TEST(KeyPlacement, ReplicasAreOnDifferentNodes) {
  const auto disks = two_disks_on_each(3);
  for (uint64_t key = 0; key < 100; ++key) {
    std::multiset<uint32_t> nodes;
    for (const uint32_t owner : owners_of(key_of(key), disks, 4))
      nodes.insert(raw(disks[owner].node()));
    ASSERT_THAT(nodes, ::testing::ElementsAre(1, 2, 3));
  }
}

// The first 16 bytes of SHA-256("abc"), from FIPS 180-2, and the scores that follow from them.
TEST(KeyPlacement, TheStoredFormatDoesNotChange) {
  const std::array<std::string_view, 1> keys{"abc"};
  const wire::KeyDigest digest = must(digest_keys(keys)).at(0);
  EXPECT_EQ(digest, wire::KeyDigest(0xeacf018fbf1678ba, 0x2322ae5dde404141));
  EXPECT_THAT(owners_of(digest, two_disks_on_each(3), 3), ::testing::ElementsAre(3, 5, 1));
}

TEST(CacheHistogram, APercentileIsTheTopOfItsBucket) {
  Histogram histogram;
  EXPECT_EQ(histogram.percentile(0.5), 0U);
  for (const uint64_t number : {0U, 5U, 6U, 1000U}) histogram.add(number);
  EXPECT_EQ(histogram.percentile(0.25), 0U);
  EXPECT_EQ(histogram.percentile(0.5), 7U);
  EXPECT_EQ(histogram.percentile(1), 1023U);
}

}  // namespace
}  // namespace spate::kvcache
