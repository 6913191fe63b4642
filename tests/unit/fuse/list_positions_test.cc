#include "fuse/list_positions.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

namespace spate::fuse {
namespace {

using Place = ListPositions::Place;

std::string numbered_name(uint64_t number) {
  return fmt::format("{:05}{}", number, std::string(number % 251, '\xff'));
}

void list_numbered_names(ListPositions& positions, uint64_t count) {
  for (uint64_t position = ListPositions::start; position < count; ++position) {
    ASSERT_EQ(positions.add(position, numbered_name(position + 1)), position + 1);
  }
}

TEST(PositionsInAListing, EachMeanTheirNameAndAreTheSameOnASecondPass) {
  ListPositions positions;
  list_numbered_names(positions, 500);
  list_numbered_names(positions, 500);
  EXPECT_EQ(positions.find(0), Place{});
  for (uint64_t position = 3; position <= 500; ++position) {
    ASSERT_EQ(positions.find(position), Place{numbered_name(position)});
  }
}

TEST(PositionsInAListing, KeepTheirMeaningWhenASecondPassFindsOtherNames) {
  ListPositions positions;
  const uint64_t after_b = positions.add(ListPositions::start, "b");
  const uint64_t after_c = positions.add(after_b, "c");
  const uint64_t after_a = positions.add(ListPositions::start, "a");
  EXPECT_EQ(positions.find(after_a), Place{"a"});
  EXPECT_EQ(positions.find(after_b), Place{"b"});
  EXPECT_EQ(positions.find(after_c), Place{"c"});
}

TEST(PositionsInAListing, AreCountedFromANearbyNameOnceThinnedOut) {
  ListPositions positions(64 * kib);
  list_numbered_names(positions, 5000);
  const Place old = positions.find(1000);
  EXPECT_GT(old.skip, 0U);
  EXPECT_LT(old.skip, 128U);
  EXPECT_EQ(old.after, numbered_name(1000 - old.skip));
  EXPECT_EQ(positions.find(4900), Place{numbered_name(4900)});
}

TEST(PositionsInAListing, FromAnotherOpeningAreCountedFromTheStart) {
  ListPositions positions;
  EXPECT_EQ(positions.find(12), (Place{.skip = 10}));
  EXPECT_EQ(positions.add(12, "k"), 13U);
}

TEST(CountedPositions, MeanTheSameInEveryOpeningAndHoweverOftenTheyAreListed) {
  using Where = ListPositions::Place;
  CountedPositions positions;
  EXPECT_EQ(positions.find(0), Where{});
  EXPECT_EQ(positions.find(12), (Where{"", 10}));
  EXPECT_EQ(positions.add(12, "k"), 13);
  EXPECT_EQ(positions.add(13, "l"), 14);
  EXPECT_EQ(positions.add(13, "l"), 14);
  EXPECT_EQ(positions.find(13), (Where{"k", 0}));
  EXPECT_EQ(positions.find(20), (Where{"l", 6}));
  for (uint64_t i = 0; i < CountedPositions::max_names; ++i) positions.add(14 + i, "m");
  EXPECT_EQ(positions.find(14), (Where{"", 12}));
  EXPECT_EQ(positions.find(15), (Where{"m", 0}));
}

}  // namespace
}  // namespace spate::fuse
