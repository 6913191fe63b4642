// Runs the fuzz targets without libFuzzer, on seeded changes to their valid inputs.
#include <gtest/gtest.h>

#include "base/random.h"
#include "fuzz/targets.h"

namespace spate::fuzz {
namespace {

void mutate(std::string& input, Random& random) {
  if (input.empty()) return;
  const size_t at = random.below(input.size());
  switch (random.below(8)) {
    case 0:
      input.resize(at);
      break;
    case 1:
      input.replace(at, 4, 4, random.below(2) == 0 ? '\0' : '\xff');
      break;
    case 2:
      input.replace(at, 4, input.substr(random.below(input.size()), 4));
      break;
    default:
      input[at] = static_cast<char>(input[at] ^ (1 << random.below(8)));
  }
}

class Decoder : public testing::TestWithParam<size_t> {
 protected:
  const Target target = all_targets().at(GetParam());
};

TEST_P(Decoder, AcceptsValidEncodings) {
  for (const std::string& seed : target.seeds()) {
    EXPECT_TRUE(target.run(seed)) << testing::PrintToString(seed);
  }
}

TEST_P(Decoder, RefusesDamagedEncodingsOrKeepsItsPromises) {
  constexpr size_t rounds = 20'000;
  const std::vector<std::string> seeds = target.seeds();
  Random random(1);
  size_t accepted = 0;
  for (size_t round = 0; round < rounds; ++round) {
    std::string input = seeds[round % seeds.size()];
    for (size_t changes = 1 + random.below(3); changes > 0; --changes) mutate(input, random);
    accepted += target.run(input) ? 1 : 0;
  }
  // Otherwise the changes stop at a checksum, or nothing is checked.
  EXPECT_GT(accepted, rounds / 50);
  EXPECT_LT(accepted, rounds - rounds / 50);
}

INSTANTIATE_TEST_SUITE_P(Fuzz, Decoder, testing::Range<size_t>(0, all_targets().size()),
                         [](const auto& each) {
                           return std::string(all_targets().at(each.param).name);
                         });

}  // namespace
}  // namespace spate::fuzz
