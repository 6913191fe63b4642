#include "server/token_roll.h"

#include "support/results.h"

namespace spate::server {
namespace {

using testing::fails_with;

class Roll : public ::testing::Test, public io::Clock {
 protected:
  TimePoint now() const override { return TimePoint(elapsed); }
  WallTime wall_time() const override { return WallTime(elapsed); }

  void hear(uint64_t generation, std::vector<uint64_t> ids) {
    roll.renew(
        {.generation = generation, .ids = std::move(ids), .valid_ms = wire::roll_lifetime / 1ms},
        now());
  }

  Duration elapsed = 1000s;
  TokenRoll roll{*this};
  wire::TokenT token{.id = TokenId{7}, .generation = 1};
};

TEST_F(Roll, ServesNoTokenUntilItHasHeardOrOnceItHasLapsed) {
  EXPECT_TRUE(fails_with(roll.check(token), EAGAIN));
  hear(1, {7});
  elapsed += wire::roll_lifetime - 1ms;
  EXPECT_TRUE(roll.check(token));
  elapsed += 1ms;
  EXPECT_TRUE(fails_with(roll.check(token), EAGAIN));
  hear(1, {});
  EXPECT_TRUE(roll.check(token));
}

TEST_F(Roll, AServerThatLagsCannotBringARevokedTokenBack) {
  hear(2, {});
  hear(1, {7});
  EXPECT_TRUE(fails_with(roll.check(token), EKEYREVOKED));
}

TEST_F(Roll, FollowsARestoredStoreOnceItHasLapsed) {
  hear(2, {});
  elapsed += wire::roll_lifetime;
  hear(1, {7});
  EXPECT_TRUE(roll.check(token));
}

TEST_F(Roll, ATokenNewerThanItIsAwaitedButNotForGood) {
  token.generation = elapsed / 1us;
  hear(1, {});
  EXPECT_TRUE(fails_with(roll.check(token), EAGAIN));
  elapsed += 1min;
  hear(1, {});
  EXPECT_TRUE(fails_with(roll.check(token), EKEYREVOKED));
}

}  // namespace
}  // namespace spate::server
