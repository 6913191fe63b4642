#include "unit/meta/fixture.h"

namespace spate::meta {
namespace {

class NewLayoutTest : public MetaTest {
 protected:
  // The first `full` of `count` chains have no room.
  void set_full_chains(uint32_t full, uint32_t count) {
    wire::RoutingT message;
    auto& table = *message.tables.emplace_back(std::make_unique<wire::ChainTableT>());
    table.id = ChainTableId::standard;
    for (uint32_t i = 1; i <= count; ++i) {
      auto& chain = *message.chains.emplace_back(std::make_unique<wire::ChainT>());
      chain.id = ChainId{i};
      chain.full = i <= full;
      table.chains.push_back(chain.id);
    }
    routing = std::make_shared<cluster::Routing>(std::move(message));
  }

  std::vector<ChainId> chains_of_a_new_file() {
    return chains_of(must(create(fmt::format("file {}", sequence.load()))));
  }
};

TEST_F(NewLayoutTest, AvoidsAFewFullChainsAtFullWidth) {
  set_full_chains(3, 64);
  for (int i = 0; i < 20; ++i) {
    const std::vector<ChainId> chains = chains_of_a_new_file();
    EXPECT_EQ(chains.size(), cluster::default_stripe_width);
    EXPECT_GT(std::ranges::min(chains), ChainId{3});
  }
}

TEST_F(NewLayoutTest, NarrowsTheStripeWhenMostChainsAreFull) {
  set_full_chains(12, 16);
  for (int i = 0; i < 20; ++i) EXPECT_GT(std::ranges::min(chains_of_a_new_file()), ChainId{12});
}

TEST_F(NewLayoutTest, StillCreatesWhenAllAreFull) {
  set_full_chains(8, 8);
  EXPECT_EQ(chains_of_a_new_file().size(), 8U);
}

}  // namespace
}  // namespace spate::meta
