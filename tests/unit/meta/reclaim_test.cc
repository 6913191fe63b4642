// Leases, and the reclaiming of files without a name.
#include <numeric>

#include "meta/keys.h"
#include "unit/meta/fixture.h"

namespace spate::meta {
namespace {

using ::testing::ElementsAre;

class Reclaiming : public MetaTest {
 protected:
  static constexpr ClientId other{8};

  Inode orphan(uint32_t write_reach = 1) {
    const Inode file = must(create("doomed"));
    must(grant(file.id, write_reach));
    must(unlink("doomed"));
    return file;
  }

  bool exists(const Inode& file) { return stat("", true, file.id).has_value(); }

  // Each second, the reclaimer takes a step and `client` renews.
  void pass(Duration duration, const std::vector<uint64_t>& open_files = {}) {
    for (; duration > 0s; duration -= 1s) {
      clock.advance(1s);
      reclaimer->step();
      renew(client, open_files);
    }
  }

  // Nobody renews.
  void pass_in_silence(Duration duration) {
    for (; duration > 0s; duration -= 10s) {
      clock.advance(10s);
      reclaimer->step();
    }
  }

  bool needs_list(uint64_t number, uint64_t as_of) {
    return must(file_system.serve(wire::LeaseRequestT{
                    .client = other, .renewal = number, .open_files_as_of = as_of}))
        .needs_open_files;
  }

  void restart(size_t max_orphans = 100) {
    reclaimer.emplace(store, clock, cutter, get_routing, max_orphans);
  }

  void SetUp() override { restart(); }

  std::optional<Reclaimer> reclaimer;
};

TEST_F(Reclaiming, AnOrphanGoesAfterTwoRenewalsOfEveryLease) {
  renew(other);
  const Inode file = orphan(2);
  pass(5s);
  renew(other);
  pass(5s);
  EXPECT_TRUE(exists(file));
  renew(other);
  EXPECT_EQ(reclaimer->step().files_reclaimed, 1);

  const wire::Cut cut(file.id, epoch_of_now(), grant_expiry_s(clock.wall_time()), ChunkIndex::first,
                      0);
  EXPECT_EQ(cutter.made.size(), 2);
  for (int i = 0; i < 2; ++i) EXPECT_THAT(cutter.made[chains_of(file)[i]], ElementsAre(cut));
  EXPECT_TRUE(fails_with(grant(file.id, 1), ESTALE));
  EXPECT_TRUE(fails_with(publish(file, 1), ESTALE));
  EXPECT_EQ(count_keys("mo") + count_keys("mr"), 0);
}

TEST_F(Reclaiming, AnOpenFileWorksUntilItIsClosed) {
  const Inode file = orphan();
  pass(10s, {raw(file.id)});
  EXPECT_EQ(must(publish(file, 9)).links, 0);
  EXPECT_TRUE(grant(file.id, 2));
  const auto shorten = [&](wire::ChangeRequestT& request) {
    request.at = file.id;
    request.length = 3;
  };
  EXPECT_EQ(must(change("", shorten)).length, 3);
  pass(5s);
  EXPECT_FALSE(exists(file));
}

TEST_F(Reclaiming, OpenFilesDoNotBlockTheQueueBehindThem) {
  restart(/*max_orphans=*/2);
  std::vector<uint64_t> open_files(5);
  for (uint64_t& id : open_files) id = raw(orphan().id);
  const Inode closed = orphan();
  pass(15s, open_files);
  EXPECT_FALSE(exists(closed));
  EXPECT_EQ(count_keys("mo"), 5);
}

TEST_F(Reclaiming, ADeadChainHoldsUpOnlyItself) {
  const ChainId dead{1};
  cutter.dead = {dead};
  orphan(4);
  pass(4s);
  orphan(4);
  pass(4s);
  EXPECT_EQ(cutter.made[ChainId{4}].size(), 2);
  EXPECT_EQ(count_keys("mr"), 2);
  cutter.dead.clear();
  restart();
  pass(1s);
  EXPECT_EQ(cutter.made[dead].size(), 2);
  EXPECT_EQ(count_keys("mr"), 0);
}

TEST_F(Reclaiming, ThousandsOfFilesGoInAFewBatches) {
  set_chains(2);
  Inode file = orphan(2);
  file = must(stat("", true, file.id));
  const auto transaction = must(store.begin());
  for (uint64_t i = 0; i < 2500; ++i) {
    file.id = InodeId{1000 + i};
    Inodes(*transaction, clock.wall_time()).save_bookkeeping(file);
    transaction->set(keys::orphan(file.id), "");
  }
  must(transaction->commit());
  restart(/*max_orphans=*/10'000);
  pass(2s);
  while (reclaimer->step().has_more) {
  }
  EXPECT_EQ(cutter.made[ChainId{1}].size(), 2501);
  EXPECT_EQ(cutter.made[ChainId{2}].size(), 2501);
  EXPECT_EQ(cutter.calls, 3);
}

TEST_F(Reclaiming, CutsThatKeepFailingHoldUpNoOthersOnTheirChain) {
  const ChainId chain{1};
  const size_t damaged = wire::max_cuts_per_request + 5;
  const auto transaction = must(store.begin());
  for (uint64_t i = 0; i < damaged + 20; ++i) {
    const InodeId id{1000 + i};
    transaction->set(keys::removal(chain, id),
                     wire::encode_record(wire::PendingRemovalT{.epoch = Epoch{2}}));
    if (i < damaged) cutter.damaged.insert(id);
  }
  must(transaction->commit());
  pass(11s);
  EXPECT_EQ(cutter.made[chain].size(), 20);
  EXPECT_EQ(count_keys("mr"), damaged);
  cutter.damaged.clear();
  pass(2s);
  EXPECT_EQ(count_keys("mr"), 0);
}

TEST_F(Reclaiming, ADamagedInodeDoesNotHoldUpTheOthers) {
  const Inode damaged = orphan();
  const Inode whole = orphan();
  const auto transaction = must(store.begin());
  transaction->set(keys::inode(damaged.id), "not a record");
  must(transaction->commit());
  pass(2s);
  EXPECT_TRUE(fails_with(reclaimer->step().outcome, EBADMSG, std::to_string(raw(damaged.id))));
  EXPECT_FALSE(exists(whole));
}

TEST_F(Reclaiming, AFileGoesEvenIfItsTruncationNeverFinished) {
  must(create("f"));
  kill_all_chains();
  EXPECT_FALSE(truncate("f", 0));
  must(unlink("f"));
  cutter.dead.clear();
  pass(3s);
  EXPECT_EQ(cutter.made.begin()->second.at(0).epoch(), epoch_of_now());
  EXPECT_EQ(count_keys("mt"), 0);
}

TEST_F(Reclaiming, AStreamOfNewClientsDoesNotStopIt) {
  const Inode file = orphan();
  for (uint64_t i = 0; i < 3; ++i) {
    pass(1s);
    renew(ClientId{100 + i});
  }
  EXPECT_FALSE(exists(file));
}

TEST_F(Reclaiming, ASilentClientLosesItsLeaseButARestartBeginsTheWaitAgain) {
  const Inode file = orphan();
  renew(other, {raw(file.id)});
  pass(wire::lease_lifetime - 1s);
  restart();
  pass(wire::lease_lifetime - 1s);
  EXPECT_TRUE(exists(file));
  pass(3s);
  EXPECT_FALSE(exists(file));
  EXPECT_EQ(count_keys("mh"), 0);
  EXPECT_TRUE(needs_list(renewal + 1, renewal));
}

TEST_F(Reclaiming, AnExpiredLeaseStillAppliesEachChangeOnce) {
  const auto settled = mkdir_request("settled");
  must(file_system.serve(settled));
  renew(client);
  const auto unsettled = mkdir_request("unsettled");
  const InodeId made = must(file_system.serve(unsettled)).inode->id;
  pass_in_silence(wire::outcome_retention);
  EXPECT_EQ(must(file_system.serve(unsettled)).inode->id, made);
  EXPECT_TRUE(fails_with(file_system.serve(settled), EALREADY));

  // A change that comes this late is remembered for the whole time too.
  const auto late = mkdir_request("late");
  must(file_system.serve(late));
  pass_in_silence(wire::outcome_retention);
  EXPECT_TRUE(file_system.serve(late));
}

TEST_F(Reclaiming, AnExpiredLeaseDelaysNothingUntilARenewalRevivesIt) {
  EXPECT_FALSE(needs_list(1, 0));
  pass(wire::lease_lifetime + 2s);
  const Inode first = orphan();
  pass(3s);
  EXPECT_FALSE(exists(first));

  EXPECT_TRUE(needs_list(2, 1));
  const Inode second = orphan();
  pass(5s);
  EXPECT_TRUE(exists(second));
  EXPECT_FALSE(needs_list(3, 0));
  EXPECT_FALSE(needs_list(4, 3));
  pass(1s);
  EXPECT_FALSE(exists(second));
}

TEST_F(Reclaiming, ProvisionalRenewalsKeepTheLeaseButFreeNoOrphan) {
  renew(other);
  const Inode file = orphan();
  for (Duration waited{}; waited < 2 * wire::lease_lifetime; waited += 1s) {
    pass(1s);
    must(file_system.serve(
        wire::LeaseRequestT{.client = other, .renewal = ++renewal, .provisional = true}));
  }
  EXPECT_TRUE(exists(file));
  renew(other);
  renew(other);
  pass(1s);
  EXPECT_FALSE(exists(file));
}

TEST_F(Reclaiming, AStallOfTheServerExpiresNoLease) {
  renew(other);
  reclaimer->step();
  clock.advance(10 * wire::lease_lifetime);
  EXPECT_EQ(reclaimer->step().leases_expired, 0);
}

TEST_F(Reclaiming, AClientThatNeverTookALeaseLeavesNothing) {
  must(mkdir("d"));
  pass_in_silence(wire::lease_lifetime + wire::outcome_retention + 20s);
  EXPECT_EQ(count_keys("ma") + count_keys("ml"), 0);
}

TEST_F(Reclaiming, AClientThatLeavesHoldsNothingDespiteItsDelayedMessages) {
  const Inode file = orphan();
  renew(client, {raw(file.id)});
  must(mkdir("unsettled"));
  must(file_system.serve(wire::LeaseRequestT{.client = client, .renewal = 9, .release = true}));
  renew(client, {raw(file.id)});
  EXPECT_TRUE(fails_with(mkdir("late"), EALREADY));
  reclaimer->step();
  EXPECT_FALSE(exists(file));
  EXPECT_EQ(count_keys("ma") + count_keys("mh"), 0);
}

TEST_F(Reclaiming, OnlyRenewalsThatVouchForTheStoredListCount) {
  EXPECT_FALSE(needs_list(5, 0));
  EXPECT_TRUE(needs_list(4, 0));
  const Inode file = orphan();
  for (uint64_t number = 6; number < 10; ++number) {
    pass(1s);
    EXPECT_TRUE(needs_list(number, 3));
  }
  EXPECT_TRUE(exists(file));
  EXPECT_FALSE(needs_list(10, 5));
  EXPECT_FALSE(needs_list(11, 10));
  pass(1s);
  EXPECT_FALSE(exists(file));
}

TEST_F(Reclaiming, TheLongestListOfOpenFilesIsKeptWhole) {
  std::vector<uint64_t> files(wire::max_open_files);
  std::iota(files.begin(), files.end(), 2);
  renew(other, files);
  EXPECT_EQ(must(read_open_files(store, other)).size(), files.size());
  renew(other, {5});
  EXPECT_THAT(must(read_open_files(store, other)), ElementsAre(InodeId{5}));
  files.push_back(1);
  EXPECT_TRUE(fails_with(
      file_system.serve(wire::LeaseRequestT{.client = other, .renewal = 9, .open_files = files}),
      EMFILE));
}

}  // namespace
}  // namespace spate::meta
