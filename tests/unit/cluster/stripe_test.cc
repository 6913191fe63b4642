#include "cluster/stripe.h"

#include <gmock/gmock.h>

#include <set>

#include "support/results.h"
#include "wire/storage.h"

namespace spate::cluster {
namespace {

using ::testing::ElementsAre;
using testing::fails_with;
using testing::must;

wire::Layout layout(uint64_t seed, uint32_t table_size, uint32_t width,
                    uint32_t chunk_bytes = default_chunk_bytes) {
  return {seed, chunk_bytes, ChainTableId::standard, table_size, width};
}

// The chain at position i has the id 100 + i.
Routing routing_with(uint32_t chains) {
  wire::RoutingT message;
  auto& table = *message.tables.emplace_back(std::make_unique<wire::ChainTableT>());
  table.id = ChainTableId::standard;
  for (uint32_t i = 0; i < chains; ++i) table.chains.push_back(ChainId{100 + i});
  return Routing(std::move(message));
}

// From a separate Python program that shuffles a whole list. Stored files depend on these.
TEST(Stripe, PositionsNeverChange) {
  EXPECT_THAT(stripe_positions(layout(0, 24, 16)),
              ElementsAre(7, 20, 3, 0, 11, 17, 4, 5, 6, 14, 15, 16, 10, 9, 21, 22));
  EXPECT_THAT(stripe_positions(layout(1, 8, 8)), ElementsAre(1, 0, 2, 3, 5, 7, 4, 6));
  EXPECT_THAT(stripe_positions(layout(0xdeadbeefcafef00d, 23040, 8)),
              ElementsAre(16587, 6237, 19876, 17358, 9216, 15530, 20445, 18483));
  EXPECT_THAT(stripe_positions(layout(UINT64_MAX, 1000, 4)), ElementsAre(936, 304, 381, 846));
  EXPECT_THAT(stripe_positions(layout(7, 1, 1)), ElementsAre(0));
}

TEST(Stripe, PositionsAreDistinctAndInTheTable) {
  for (uint32_t size = 1; size <= 40; ++size) {
    for (uint32_t width = 1; width <= size; ++width) {
      const auto positions = stripe_positions(layout(size * 100 + width, size, width));
      const std::set<uint32_t> distinct(positions.begin(), positions.end());
      ASSERT_EQ(distinct.size(), width);
      ASSERT_LT(*distinct.rbegin(), size);
    }
  }
}

TEST(Stripe, ConsecutiveSeedsUseEveryChainAlike) {
  constexpr uint32_t size = 24;
  std::vector<int> first(size);
  std::vector<int> anywhere(size);
  for (uint64_t seed = 0; seed < size * 1000; ++seed) {
    const auto positions = stripe_positions(layout(seed, size, 4));
    ++first[positions.front()];
    for (const uint32_t position : positions) ++anywhere[position];
  }
  for (uint32_t i = 0; i < size; ++i) {
    EXPECT_NEAR(first[i], 1000, 125);
    EXPECT_NEAR(anywhere[i], 4000, 250);
  }
}

TEST(Stripe, AFileKeepsItsChainsWhenTheTableGrows) {
  const auto chains = must(stripe_chains(layout(0, 24, 2), routing_with(24)));
  EXPECT_THAT(chains, ElementsAre(ChainId{107}, ChainId{120}));
  EXPECT_EQ(must(stripe_chains(layout(0, 24, 2), routing_with(48))), chains);
}

TEST(Stripe, RoutingOlderThanTheLayoutAsksForARefresh) {
  EXPECT_TRUE(fails_with(stripe_chains(layout(0, 24, 2), routing_with(23)), EREMCHG));
  EXPECT_TRUE(fails_with(stripe_chains(layout(0, 24, 2), Routing()), EREMCHG));
}

TEST(Stripe, ImpossibleLayoutsAreRefused) {
  const Routing routing = routing_with(2000);
  for (const wire::Layout& bad :
       {layout(0, 24, 0), layout(0, 24, 25), layout(0, 0, 1), layout(0, 2000, max_stripe_width + 1),
        layout(0, 24, 2, 0), layout(0, 24, 2, 3 * mib), layout(0, 24, 2, wire::min_chunk_bytes / 2),
        layout(0, 24, 2, wire::max_chunk_bytes * 2)}) {
    EXPECT_TRUE(fails_with(stripe_chains(bad, routing), EBADMSG, "impossible layout"));
  }
}

}  // namespace
}  // namespace spate::cluster
