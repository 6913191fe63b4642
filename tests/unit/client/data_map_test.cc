#include "client/data_map.h"

#include <set>

#include "support/results.h"

namespace spate::client {
namespace {

using spate::testing::fails_with;
using spate::testing::must;

class MappedFile : public ::testing::Test {
 protected:
  static constexpr uint32_t width = 16;
  static constexpr uint64_t pib = uint64_t{1} << 50;

  DataMap map_to(uint64_t end, uint32_t reach = width) {
    return {{mib, width, reach}, end, [this](const std::vector<DataMap::Question>& questions) {
              ++rounds;
              std::vector<wire::MapReplyT> pages;
              pages.reserve(questions.size());
              for (const DataMap::Question& question : questions) pages.push_back(answer(question));
              return pages;
            }};
  }

  wire::MapReplyT answer(const DataMap::Question& question) {
    asked.insert(question.stripe_position);
    const auto& chunks = chains[question.stripe_position];
    wire::MapReplyT page;
    auto chunk = chunks.lower_bound(question.first);
    const auto end = chunks.upper_bound(question.last);
    for (; chunk != end && page.data.size() < question.limit; ++chunk) {
      page.data.emplace_back(chunk->first, chunk->second);
    }
    page.next = chunk != end ? chunk->first : ChunkIndex{raw(question.last) + 1};
    return page;
  }

  void add(uint32_t index, uint32_t offset = 0, uint32_t end = mib) {
    chains[index % width][ChunkIndex{index}] = {offset, end};
  }

  std::array<std::map<ChunkIndex, wire::ByteRange>, width> chains;
  std::set<uint32_t> asked;
  size_t rounds = 0;
};

TEST_F(MappedFile, APetabyteOfHolesIsCrossedInOneRound) {
  add(3, 8192, 8193);
  add(1'000'000'000, 0, wire::max_chunk_bytes);
  DataMap map = map_to(pib);
  EXPECT_EQ(must(map.next_hole(5)), 5);
  EXPECT_EQ(must(map.next_data(5))->offset, 3 * mib + 8192);
  EXPECT_EQ(must(map.next_data(3 * mib + 9000))->offset, 3 * mib + 9000);
  EXPECT_EQ(must(map.next_hole(3 * mib + 8192)), 3 * mib + 12'288);
  EXPECT_EQ(must(map.next_data(4 * mib))->offset, 1'000'000'000 * mib);
  EXPECT_EQ(must(map.next_hole(1'000'000'000 * mib)), 1'000'000'001 * mib);
  EXPECT_FALSE(must(map.next_data(1'000'000'001 * mib)));
  EXPECT_EQ(rounds, 1);
}

TEST_F(MappedFile, AHundredDenseGibibytesTakeAFewDozenRounds) {
  for (uint32_t index = 0; index < 100 * 1024; ++index) add(index);
  EXPECT_EQ(must(map_to(100 * gib - 5).next_hole(0)), 100 * gib - 5);
  EXPECT_LT(rounds, 40);
}

TEST_F(MappedFile, DataOnOneBusyChainIsNotHiddenByAnotherChainsLongerPage) {
  for (uint32_t index = 1; index < 1000; index += width) add(index);
  add(5000);
  DataMap map = map_to(pib);
  std::vector<uint64_t> found;
  for (auto data = must(map.next_data(0)); data; data = must(map.next_data(data->end))) {
    found.push_back(data->offset / mib);
  }
  EXPECT_EQ(found.size(), 64);
  EXPECT_TRUE(std::ranges::is_sorted(found));
}

TEST_F(MappedFile, AsksOnlyTheChainsThatAreReachedAndInTheRange) {
  EXPECT_FALSE(must(map_to(pib, 1).next_data(0)));
  EXPECT_FALSE(must(map_to(6 * mib).next_data(5 * mib)));
  EXPECT_EQ(asked, (std::set<uint32_t>{0, 5}));
}

TEST_F(MappedFile, AFailureOrAPageThatGoesNowhereIsNoHole) {
  using Pages = Result<std::vector<wire::MapReplyT>>;
  DataMap failing({mib, 1, 1}, pib, [](auto&) -> Pages { return fail(EIO, "lost"); });
  EXPECT_TRUE(fails_with(failing.next_hole(0), EIO, "lost"));
  DataMap stuck({mib, 1, 1}, pib, [](auto&) { return Pages(std::in_place, 1); });
  EXPECT_TRUE(fails_with(stuck.next_data(0), EIO, "no progress"));
}

}  // namespace
}  // namespace spate::client
