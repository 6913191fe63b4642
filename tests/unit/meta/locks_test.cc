// Locks in the store, and the leases that they hang on.
#include "meta/locks.h"

#include "meta/lease_watch.h"
#include "unit/meta/fixture.h"
#include "wire/lock_ranges.h"

namespace spate::meta {
namespace {

class StoredLocks : public MetaTest {
 protected:
  using Mode = wire::LockMode;
  using Verdict = wire::LockVerdict;
  static constexpr ClientId rival{8};

  StoredLocks() {
    join(client);
    join(rival);
  }

  void join(ClientId holder, Duration lifetime = 0s) {
    const wire::LeaseRequestT request{.client = holder,
                                      .renewal = ++renewal,
                                      .lifetime_ms = static_cast<uint32_t>(lifetime / 1ms)};
    incarnations[holder] = must(file_system.serve(request)).incarnation;
  }

  void expire(ClientId holder) {
    const Lease seen = must(read_all_leases(store)).at(holder);
    must(kv::run_transaction(store, [&](kv::Transaction& transaction) {
      return expire_lease(transaction, holder, seen);
    }));
  }

  wire::LockRequestT lock_request(ClientId holder, wire::LockRanges ranges) {
    wire::LockRequestT request;
    request.id = {holder, ++sequence};
    request.inode = InodeId{5};
    request.ranges = std::move(ranges);
    request.incarnation = incarnations[holder];
    return request;
  }

  Verdict send(const wire::LockRequestT& request) {
    return must(serve_lock(store, request)).verdict;
  }
  Verdict lock(ClientId holder, Mode mode) {
    return send(lock_request(holder, {wire::whole_file(mode)}));
  }
  Verdict unlock(ClientId holder) { return send(lock_request(holder, {})); }

  std::map<ClientId, uint64_t> incarnations;
};

TEST_F(StoredLocks, OnlyOverlapsWithinAFamilyConflict) {
  const wire::LockRange held{10, 19, Mode::exclusive};
  EXPECT_EQ(send(lock_request(client, {{0, 9, Mode::shared}, held})), Verdict::granted);
  EXPECT_EQ(send(lock_request(rival, {{0, 9, Mode::shared}, {20, 29, Mode::exclusive}})),
            Verdict::granted);
  wire::LockRequestT request = lock_request(rival, {{19, 19, Mode::shared}});
  EXPECT_EQ(must(serve_lock(store, request)).obstacle, held);
  EXPECT_EQ(send(lock_request(client, {{20, 20, Mode::shared}})), Verdict::conflict);

  request = lock_request(rival, {wire::whole_file(Mode::exclusive)});
  request.family = wire::LockFamily::flock;
  EXPECT_EQ(send(request), Verdict::granted);
}

TEST_F(StoredLocks, ATestWritesNothing) {
  EXPECT_EQ(lock(client, Mode::shared), Verdict::granted);
  const int commits = store.writing_commits;
  for (const ClientId asker : {client, rival}) {
    wire::LockRequestT request = lock_request(asker, {wire::whole_file(Mode::exclusive)});
    request.test = true;
    EXPECT_EQ(send(request), asker == client ? Verdict::granted : Verdict::conflict);
  }
  EXPECT_EQ(store.writing_commits, commits);
}

TEST_F(StoredLocks, DelayedCopiesChangeNothing) {
  const auto granted = lock_request(client, {wire::whole_file(Mode::exclusive)});
  const auto refused = lock_request(rival, granted.ranges);
  store.hide_next_commit = true;
  EXPECT_EQ(send(granted), Verdict::granted);
  EXPECT_EQ(send(refused), Verdict::conflict);
  EXPECT_EQ(unlock(client), Verdict::granted);
  EXPECT_EQ(send(granted), Verdict::granted);
  EXPECT_EQ(send(refused), Verdict::conflict);
  EXPECT_EQ(count_keys("mk"), 0);
}

TEST_F(StoredLocks, SharedLocksCommitSideBySideButNotBesideAnExclusiveOne) {
  const int commits = store.writing_commits;
  store.before_next_commit = [this] { EXPECT_EQ(lock(rival, Mode::shared), Verdict::granted); };
  EXPECT_EQ(lock(client, Mode::shared), Verdict::granted);
  EXPECT_EQ(store.writing_commits, commits + 2);

  EXPECT_EQ(unlock(rival), Verdict::granted);
  store.before_next_commit = [this] { EXPECT_EQ(lock(rival, Mode::shared), Verdict::granted); };
  EXPECT_EQ(lock(client, Mode::exclusive), Verdict::conflict);
}

TEST_F(StoredLocks, AHolderIsFoundBehindPagesOfOthers) {
  for (uint64_t i = 100; i < 250; ++i) {
    join(ClientId{i});
    ASSERT_EQ(send(lock_request(ClientId{i}, {{i, i, Mode::shared}})), Verdict::granted);
  }
  EXPECT_EQ(send(lock_request(client, {{249, 300, Mode::exclusive}})), Verdict::conflict);
  EXPECT_EQ(send(lock_request(client, {{250, 300, Mode::exclusive}})), Verdict::granted);
}

TEST_F(StoredLocks, LocksEndWithTheirLeaseAndDoNotReturnWithIt) {
  EXPECT_EQ(lock(client, Mode::exclusive), Verdict::granted);
  const uint64_t first = incarnations[client];
  join(client);
  EXPECT_EQ(incarnations[client], first);

  expire(client);
  EXPECT_EQ(lock(client, Mode::exclusive), Verdict::lease_lost);
  join(client);
  EXPECT_NE(incarnations[client], first);
  EXPECT_EQ(lock(rival, Mode::shared), Verdict::granted);
  EXPECT_EQ(lock(client, Mode::exclusive), Verdict::conflict);
}

TEST_F(StoredLocks, TheSweeperRemovesOnlyVoidLocks) {
  const ClientId leaver{9};
  join(leaver);
  for (const ClientId holder : {client, rival, leaver}) {
    EXPECT_EQ(lock(holder, Mode::shared), Verdict::granted);
  }
  expire(client);
  must(file_system.serve(
      wire::LeaseRequestT{.client = leaver, .renewal = ++renewal, .release = true}));
  must(LockSweeper(store).step());
  EXPECT_EQ(count_keys("mk"), 1);
  join(client);
  EXPECT_EQ(lock(client, Mode::exclusive), Verdict::conflict);
}

TEST_F(StoredLocks, TheMostRangesFitAndBadOnesAreRefused) {
  wire::LockRanges ranges;
  for (uint64_t i = 0; i <= wire::max_lock_ranges; ++i) {
    ranges.emplace_back(2 * i, 2 * i, Mode::shared);
  }
  EXPECT_EQ(send(lock_request(client, ranges)), Verdict::too_many);
  ranges.pop_back();
  EXPECT_EQ(send(lock_request(client, ranges)), Verdict::granted);

  for (const wire::LockRanges& bad : {wire::LockRanges{{2, 1, Mode::shared}},
                                      {{0, UINT64_MAX, Mode::shared}},
                                      {{0, 1, Mode::none}},
                                      {{0, 5, Mode::shared}, {5, 6, Mode::exclusive}}}) {
    EXPECT_TRUE(fails_with(serve_lock(store, lock_request(client, bad)), EINVAL));
  }
}

TEST_F(StoredLocks, EachLeaseHasItsOwnLifetimeAndOutlastsAStall) {
  join(client, 3s);
  const Leases leases = must(read_all_leases(store));
  LeaseWatch watch;
  EXPECT_TRUE(watch.look(leases, clock.now()).empty());
  clock.advance(1min);
  for (int look = 0; look < 5; ++look) {
    EXPECT_TRUE(watch.look(leases, clock.now()).empty());
    clock.advance(500ms);
  }
  EXPECT_EQ(watch.look(leases, clock.now()), std::vector{client});

  const wire::LeaseRequestT brief{.client = client, .renewal = ++renewal, .lifetime_ms = 2999};
  EXPECT_TRUE(fails_with(file_system.serve(brief), EINVAL));
}

}  // namespace
}  // namespace spate::meta
