#include "client/locks.h"

#include <gmock/gmock.h>

#include "support/results.h"

namespace spate::client {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// Grants everything, and notes what it is asked.
class RecordingLockLink final : public LockLink {
 public:
  Duration uptime() const override { return time; }

  void send(wire::LockRequestT& request, Callback<wire::LockReplyT> done) override {
    if (request.id.client() == ClientId::none) request.id = {ClientId{1}, ++sequence};
    if (!reachable) return done(fail(EIO, "no answer"));
    events.push_back(fmt::format("request {}", request.id.sequence()));
    stored = request.ranges;
    done(wire::LockReplyT{});
  }

  void flush(InodeId, Callback<> done) override {
    events.emplace_back("flush");
    if (on_flush) on_flush();
    done({});
  }

  Result<> revalidate(InodeId) override {
    events.emplace_back("revalidate");
    return revalidation;
  }

  Duration time = 1h;
  bool reachable = true;
  Result<> revalidation;
  Task on_flush;
  uint64_t sequence = 0;
  std::vector<std::string> events;
  wire::LockRanges stored;
};

class Locking : public ::testing::Test {
 protected:
  using Mode = wire::LockMode;
  static constexpr InodeId file{5};
  static constexpr Duration deadline = 10ms;

  Locking() { renew(1); }

  void renew(uint64_t incarnation) { locks.on_renewal(LeaseTerm{incarnation, link.time + 48s}); }

  // Each process has a handle of the same number.
  static Lock lock_of(uint64_t process, Mode mode, InodeId inode = file) {
    return {.inode = inode,
            .range = wire::whole_file(mode),
            .owner = LockOwner{process},
            .handle = LockHandle{process}};
  }

  bool takes(const Lock& lock) { return !testing::must(locks.set(lock)); }

  void begin_write() {
    written.reset();
    locks.when_safe_to_write(file, [this](Result<> safe) { written = std::move(safe); });
  }

  RecordingLockLink link;
  Locks locks{link, deadline};
  std::optional<Result<>> written;
};

TEST_F(Locking, AttributesAreFetchedAfterAGainAndWritesPublishedBeforeALoss) {
  for (const Mode mode : {Mode::exclusive, Mode::shared, Mode::none}) {
    EXPECT_TRUE(takes(lock_of(1, mode)));
  }
  EXPECT_THAT(link.events,
              ElementsAre("request 1", "revalidate", "flush", "request 2", "flush", "request 3"));
  EXPECT_THAT(link.stored, IsEmpty());
}

TEST_F(Locking, TheStoreKeepsASharedLockUntilItsLastHolderHereCloses) {
  EXPECT_TRUE(takes(lock_of(1, Mode::shared)));
  EXPECT_TRUE(takes(lock_of(2, Mode::shared)));
  EXPECT_FALSE(takes(lock_of(3, Mode::exclusive)));
  EXPECT_TRUE(locks.on_close(file, LockHandle{9}, LockOwner{1}));
  EXPECT_EQ(link.sequence, 1);
  EXPECT_TRUE(locks.on_release(file, LockHandle{2}));
  EXPECT_THAT(link.stored, IsEmpty());
}

TEST_F(Locking, ACloseWithoutLocksAsksNothing) {
  EXPECT_FALSE(locks.on_close(file, LockHandle{1}, LockOwner{1}));
  EXPECT_FALSE(locks.on_release(file, LockHandle{1}));
  EXPECT_THAT(link.events, IsEmpty());
}

TEST_F(Locking, AnUnlockInAnOutageIsSentLater) {
  EXPECT_TRUE(takes(lock_of(1, Mode::exclusive)));
  link.reachable = false;
  link.time += 1min;
  EXPECT_TRUE(takes(lock_of(1, Mode::none)));
  locks.on_renewal(std::nullopt);
  link.reachable = true;
  renew(1);
  EXPECT_THAT(link.stored, IsEmpty());
}

TEST_F(Locking, AnUnansweredRequestIsSettledAndThenUndone) {
  link.reachable = false;
  EXPECT_TRUE(testing::fails_with(locks.set(lock_of(1, Mode::exclusive)), EIO));
  link.reachable = true;
  renew(1);
  EXPECT_THAT(link.events, ElementsAre("request 1", "request 2"));
  EXPECT_THAT(link.stored, IsEmpty());
}

TEST_F(Locking, ALockIsNotKeptWithoutFreshAttributes) {
  link.revalidation = fail(EIO, "no answer");
  EXPECT_TRUE(testing::fails_with(locks.set(lock_of(1, Mode::exclusive)), EIO));
  renew(1);
  EXPECT_THAT(link.stored, IsEmpty());
}

TEST_F(Locking, WritesWaitWhileTheLeaseIsInDoubt) {
  EXPECT_TRUE(takes(lock_of(1, Mode::exclusive)));
  link.time += 1min;
  begin_write();
  locks.on_renewal(std::nullopt);
  EXPECT_FALSE(written);
  EXPECT_TRUE(testing::fails_with(locks.check(file, LockHandle{1}), EIO, "gave up"));
  EXPECT_TRUE(locks.check(InodeId{6}, LockHandle{2}));
  renew(1);
  EXPECT_TRUE(written.value());
  EXPECT_TRUE(locks.check(file, LockHandle{1}));

  link.time += 1min;
  begin_write();
  link.time += deadline;
  locks.on_renewal(std::nullopt);
  EXPECT_TRUE(testing::fails_with(written.value(), EIO, "gave up"));
}

TEST_F(Locking, AnExpiredLeaseFailsOldWritesAndHandlesButNoNewOnes) {
  EXPECT_TRUE(takes(lock_of(1, Mode::exclusive)));
  link.time += 1min;
  begin_write();
  link.on_flush = [this] {
    EXPECT_TRUE(testing::fails_with(written.value(), EIO, "lost"));
    begin_write();
  };
  renew(2);
  link.on_flush = nullptr;
  EXPECT_TRUE(testing::fails_with(written.value(), EIO, "lost"));
  EXPECT_TRUE(testing::fails_with(locks.check(file, LockHandle{1}), EIO, "lost"));
  EXPECT_TRUE(testing::fails_with(locks.set(lock_of(1, Mode::shared)), EIO, "lost"));
  EXPECT_TRUE(testing::fails_with(locks.check_not_lost(file, LockHandle{1}), EIO, "lost"));
  EXPECT_TRUE(locks.check_not_lost(file, LockHandle{2}));

  EXPECT_TRUE(takes(lock_of(2, Mode::exclusive)));
  begin_write();
  EXPECT_TRUE(written.value());
  locks.on_release(file, LockHandle{1});
  EXPECT_TRUE(locks.check(file, LockHandle{1}));
}

TEST_F(Locking, ALongStreakOfLocksIsFollowedByOneGap) {
  const auto hold_for = [this](Duration duration) {
    EXPECT_TRUE(takes(lock_of(1, Mode::exclusive)));
    link.time += duration;
    EXPECT_TRUE(takes(lock_of(1, Mode::none)));
    return locks.courtesy_for(lock_of(1, Mode::exclusive));
  };
  EXPECT_EQ(hold_for(Locks::max_streak / 2), 0s);
  EXPECT_EQ(hold_for(Locks::max_streak / 2), Locks::courtesy_gap);
  link.time += Locks::courtesy_gap;
  EXPECT_EQ(hold_for(1ms), 0s);
}

TEST_F(Locking, LocksOnTooManyFilesAreRefused) {
  for (uint64_t inode = 1; inode <= wire::max_locked_files; ++inode) {
    ASSERT_TRUE(takes(lock_of(1, Mode::shared, InodeId{inode})));
  }
  const Lock one_more = lock_of(1, Mode::shared, InodeId{wire::max_locked_files + 1});
  EXPECT_TRUE(testing::fails_with(locks.set(one_more), ENOLCK));
  EXPECT_TRUE(takes(lock_of(1, Mode::none)));
  link.time += 1s;
  renew(1);
  EXPECT_TRUE(takes(one_more));
}

}  // namespace
}  // namespace spate::client
