// What renewals carry besides open files: seals, and the pace that a crowd of clients must keep.
#include "meta/leases.h"
#include "meta/seals.h"
#include "unit/meta/fixture.h"

namespace spate::meta {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class Renewals : public MetaTest {
 protected:
  static constexpr SealId seal{50};
  static constexpr ClientId latecomer{8};

  void set_seal(bool revoked) {
    Seal record;
    record.caller = std::make_unique<wire::CallerT>();
    record.committed = true;
    record.revoked = revoked;
    const auto transaction = must(store.begin());
    write_seal(*transaction, seal, record);
    must(transaction->commit());
  }

  wire::LeaseReplyT list_seals(ClientId holder, std::vector<uint64_t> seals) {
    return must(file_system.serve(
        wire::LeaseRequestT{.client = holder, .renewal = ++renewal, .seals = std::move(seals)}));
  }

  size_t holders() { return must(count_seal_holders(store, seal)); }

  Reclaimer reclaimer{store, clock, cutter, get_routing};
};

TEST_F(Renewals, ARevokedSealKeepsItsHoldersUntilTheyLetGoAndGainsNone) {
  set_seal(/*revoked=*/false);
  EXPECT_THAT(list_seals(client, {99, raw(seal)}).revoked_seals, ElementsAre(99));
  set_seal(/*revoked=*/true);
  EXPECT_THAT(list_seals(client, {raw(seal)}).revoked_seals, ElementsAre(raw(seal)));
  EXPECT_THAT(list_seals(latecomer, {raw(seal)}).revoked_seals, ElementsAre(raw(seal)));
  EXPECT_EQ(holders(), 1);
  list_seals(client, {});
  EXPECT_EQ(holders(), 0);
}

TEST_F(Renewals, OneThatRacesWithARevocationHearsOfIt) {
  set_seal(/*revoked=*/false);
  store.before_next_commit = [&] { set_seal(/*revoked=*/true); };
  EXPECT_THAT(list_seals(client, {raw(seal)}).revoked_seals, ElementsAre(raw(seal)));
  EXPECT_EQ(holders(), 0);
}

TEST_F(Renewals, OneThatWasOvertakenPromisesNoSealThatIsNotHeld) {
  set_seal(/*revoked=*/false);
  renewal = 10;
  list_seals(client, {});
  renewal = 5;
  EXPECT_THAT(list_seals(client, {raw(seal)}).revoked_seals, ElementsAre(raw(seal)));
  EXPECT_EQ(holders(), 0);
}

TEST_F(Renewals, ReleaseAndExpiryLetGoOfSeals) {
  set_seal(/*revoked=*/false);
  EXPECT_THAT(list_seals(client, {raw(seal)}).revoked_seals, IsEmpty());
  list_seals(latecomer, {raw(seal)});
  EXPECT_EQ(holders(), 2);
  must(file_system.serve(
      wire::LeaseRequestT{.client = client, .renewal = ++renewal, .release = true}));
  EXPECT_THAT(list_seals(client, {raw(seal)}).revoked_seals, ElementsAre(raw(seal)));
  EXPECT_EQ(holders(), 1);
  for (Duration waited{}; waited <= wire::lease_lifetime; waited += 10s) {
    reclaimer.step();
    clock.advance(10s);
  }
  EXPECT_EQ(holders(), 0);
}

TEST_F(Renewals, ListOnlySoManySeals) {
  const wire::LeaseRequestT request{
      .client = client, .renewal = 1, .seals = std::vector<uint64_t>(wire::max_held_seals + 1)};
  EXPECT_TRUE(fails_with(file_system.serve(request), EINVAL, "seals"));
}

TEST_F(Renewals, ACrowdIsAskedToPauseAndItsSilentLeasesStillExpireOnTime) {
  wire::RoutingT message;
  message.version = RoutingVersion{12};
  routing = std::make_shared<cluster::Routing>(std::move(message));
  file_system.note_clients(500);
  EXPECT_EQ(list_seals(client, {}).pause_ms, 0);
  EXPECT_EQ(list_seals(client, {}).routing_version, RoutingVersion{12});

  const auto transaction = must(store.begin());
  for (uint64_t id = 101; id < 2100; ++id) write_lease(*transaction, ClientId{id}, {});
  must(transaction->commit());
  reclaimer.step();
  file_system.note_clients(reclaimer.live_leases());
  EXPECT_EQ(list_seals(client, {}).pause_ms, 2000);

  size_t expired = 0;
  for (Duration waited{}; waited <= wire::lease_lifetime; waited += 5s) {
    clock.advance(5s);
    expired += reclaimer.step().leases_expired;
  }
  EXPECT_EQ(expired, 2000);
}

}  // namespace
}  // namespace spate::meta
