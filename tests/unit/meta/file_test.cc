// Layouts, grants, lengths and truncation, and requests that apply once.
#include <fcntl.h>

#include "meta/keys.h"
#include "unit/meta/fixture.h"

namespace spate::meta {
namespace {

using ::testing::ElementsAre;
using Files = MetaTest;
using Truncation = MetaTest;
using ApplyOnce = MetaTest;

TEST_F(Files, ALayoutFitsTheChainTableOfItsTime) {
  const Inode narrow = must(create("narrow"));
  set_chains(40);
  must(mkdir("d"));
  const Inode wide = must(create("d/wide"));
  EXPECT_EQ(narrow.layout.stripe_width(), 4);
  EXPECT_EQ(wide.layout.stripe_width(), cluster::default_stripe_width);
  EXPECT_EQ(wide.layout.table_size(), 40);
  EXPECT_NE(wide.layout.seed(), narrow.layout.seed());
  EXPECT_EQ(wide.tree, InodeId::root);
}

TEST_F(Files, ACreateSucceedsOnceThereAreChains) {
  set_chains(0);
  const auto request = open_request("f", O_WRONLY | O_CREAT);
  EXPECT_TRUE(fails_with(file_system.serve(request), EAGAIN, "storage nodes are missing"));
  set_chains(1);
  EXPECT_TRUE(file_system.serve(request));
}

TEST_F(Files, AnOpenWritesOnlyToWidenTheReach) {
  const InodeId id = must(open("f", O_RDONLY | O_CREAT)).inode->id;
  store.writing_commits = 0;
  const auto reading = must(open("f", O_RDONLY));
  EXPECT_EQ(reading.grant->write_reach, 0);
  EXPECT_EQ(reading.grant->expires_s, unix_seconds(clock.wall_time() + wire::grant_lifetime));
  EXPECT_EQ(must(open("f", O_WRONLY)).grant->write_reach, 1);
  EXPECT_EQ(must(grant(id, 100)).grant->write_reach, 4);
  EXPECT_EQ(must(open("f", O_WRONLY)).grant->write_reach, 4);
  EXPECT_EQ(must(grant(id, 0)).grant->write_reach, 0);
  EXPECT_EQ(store.writing_commits, 2);
}

TEST_F(Files, PublishingOnlyGrowsAFileAndOnlyInItsEpoch) {
  const Inode file = must(create("f"));
  must(publish(file, 100));
  const Inode published = must(publish(file, 50));
  EXPECT_EQ(published.length, 100);
  EXPECT_EQ(published.data_version, file.data_version + 2);
  must(truncate("f", 10));
  EXPECT_EQ(must(publish(file, 200)).length, 10);
}

TEST_F(Files, TheDataVersionRisesWhenACutEndsAndWithALatePublish) {
  const Inode file = must(create("f"));
  EXPECT_EQ(file.data_version, 1);
  kill_all_chains();
  EXPECT_FALSE(truncate("f", 10));
  EXPECT_EQ(must(publish(file, 5)).data_version, 3);
  cutter.dead.clear();
  must(truncator.finish(file.id));
  EXPECT_EQ(must(stat("f")).data_version, 4);
  must(publish(file, 5));
  EXPECT_EQ(must(stat("f")).data_version, 5);
}

TEST_F(Files, LengthsPastTheLastChunkAreRefused) {
  const Inode file = must(create("f"));
  const uint64_t longest = cluster::max_file_bytes(file.layout.chunk_bytes());
  EXPECT_TRUE(fails_with(truncate("f", longest + 1), EFBIG));
  EXPECT_TRUE(fails_with(publish(file, longest + 1), EFBIG));
  EXPECT_TRUE(truncate("f", longest));
}

TEST_F(Truncation, GrowingCutsWhatWasNotPublished) {
  const Inode file = must(create("f"));
  must(truncate("f", 100));
  const wire::Cut cut(file.id, epoch_of_now(), grant_expiry_s(clock.wall_time()), ChunkIndex::first,
                      100);
  EXPECT_THAT(cutter.made[chains_of(file)[0]], ElementsAre(cut));
}

TEST_F(Truncation, EpochsFollowTheClockAndAlwaysRise) {
  must(create("f"));
  EXPECT_EQ(must(truncate("f", 0)).epoch, epoch_of_now());
  EXPECT_EQ(raw(must(truncate("f", 0)).epoch), raw(epoch_of_now()) + 1);
  clock.advance(1s);
  EXPECT_EQ(must(truncate("f", 0)).epoch, epoch_of_now());
}

TEST_F(Truncation, ACutThatCannotFinishIsReplacedByOneAtOrBelowIt) {
  const Inode file = must(create("f"));
  cutter.damaged = {file.id};
  EXPECT_TRUE(fails_with(truncate("f", 100), EAGAIN, "damaged"));
  EXPECT_FALSE(truncate("f", 50));
  EXPECT_FALSE(truncate("f", 60));
  EXPECT_EQ(must(stat("f")).length, 50);
  cutter.damaged.clear();
  must(open("f", O_WRONLY | O_TRUNC));
  EXPECT_THAT(cutter.made[chains_of(file)[0]],
              ElementsAre(::testing::Property(&wire::Cut::offset, 0)));
  EXPECT_EQ(count_keys("mt"), 0);
}

TEST_F(Truncation, DamagedFilesDoNotHoldUpOtherIntents) {
  set_chains(1);
  kill_all_chains();
  std::vector<InodeId> files;
  for (const char* name : {"a", "b", "c", "d", "e"}) {
    files.push_back(must(create(name)).id);
    EXPECT_FALSE(truncate(name, 0));
  }
  cutter.calls = 0;
  EXPECT_FALSE(truncator.finish_intents());
  EXPECT_EQ(cutter.calls, 1);  // An outage is no reason to split a batch.

  cutter.dead.clear();
  cutter.damaged = {files[1]};
  const auto transaction = must(store.begin());
  transaction->set(keys::inode(files[3]), "not a record");
  must(transaction->commit());
  EXPECT_TRUE(fails_with(truncator.finish_intents(), EAGAIN, "damaged"));
  EXPECT_TRUE(must(stat("b")).cutting);
  EXPECT_EQ(count_keys("mt"), 2);
}

TEST_F(Truncation, AFileThatWasNeverWrittenNeedsNoCut) {
  must(open("untouched", O_RDONLY | O_CREAT));
  must(truncate("untouched", 100));
  EXPECT_EQ(must(open("untouched", O_WRONLY | O_TRUNC)).inode->length, 0);
  EXPECT_EQ(cutter.calls, 0);
}

TEST_F(Truncation, ShrinkingCutsEveryChainThatWasReached) {
  const Inode file = must(create("f"));
  must(grant(file.id, 3));
  must(publish(file, 5 * mib));
  const Inode truncated = must(truncate("f", mib + 7));
  EXPECT_EQ(truncated.length, mib + 7);
  EXPECT_FALSE(must(stat("f")).cutting);
  EXPECT_FALSE(truncated.cutting);
  const wire::Cut cut(file.id, epoch_of_now(), grant_expiry_s(clock.wall_time()), ChunkIndex{1}, 7);
  EXPECT_EQ(cutter.made.size(), 3);
  for (int i = 0; i < 3; ++i) EXPECT_THAT(cutter.made[chains_of(file)[i]], ElementsAre(cut));
  EXPECT_EQ(count_keys("mt"), 0);
}

TEST_F(Truncation, AnUnfinishedCutHoldsUpWritersButNotReaders) {
  const Inode file = must(create("f"));
  kill_all_chains();
  const auto request = open_request("f", O_WRONLY | O_TRUNC);
  EXPECT_TRUE(fails_with(file_system.serve(request), EAGAIN, "no answer"));
  EXPECT_TRUE(fails_with(file_system.serve(request), EAGAIN));
  EXPECT_TRUE(fails_with(open("f", O_WRONLY), EAGAIN));
  EXPECT_TRUE(fails_with(truncate("f", 100), EAGAIN));
  EXPECT_TRUE(fails_with(grant(file.id, 1), EAGAIN));
  EXPECT_TRUE(must(open("f", O_RDONLY)).inode->cutting);

  cutter.dead.clear();
  EXPECT_EQ(must(truncate("f", 100)).length, 100);
  EXPECT_EQ(cutter.made.begin()->second.at(0).offset(), 0);
  EXPECT_EQ(must(file_system.serve(request)).grant->epoch, epoch_of_now());
  EXPECT_EQ(must(stat("f")).length, 100);
}

TEST_F(Truncation, AnAbandonedCutIsFinishedInTheBackground) {
  must(create("f"));
  kill_all_chains();
  EXPECT_FALSE(truncate("f", 0));
  cutter.dead.clear();
  must(Truncator(store, clock, cutter, get_routing).finish_intents());
  EXPECT_FALSE(must(stat("f")).cutting);
  EXPECT_EQ(cutter.made.size(), 1);
  EXPECT_EQ(count_keys("mt"), 0);
}

TEST_F(Truncation, ASlowHelperDoesNotEndALaterCut) {
  const Inode file = must(create("f"));
  kill_all_chains();
  EXPECT_FALSE(truncate("f", 0));
  cutter.dead.clear();
  store.before_next_commit = [&] {
    must(truncator.finish(file.id));
    kill_all_chains();
    EXPECT_FALSE(truncate("f", 0));
  };
  must(truncator.finish(file.id));
  EXPECT_TRUE(must(stat("f")).cutting);
}

TEST_F(Truncation, OnlySoManyThreadsWaitForStorage) {
  for (int i = 0; i <= Truncator::max_waiting; ++i) must(create(std::to_string(i)));
  cutter.stalled = true;
  std::vector<std::jthread> threads(Truncator::max_waiting);
  for (size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread([this, i] { EXPECT_TRUE(truncate(std::to_string(i + 1), 0)); });
  }
  const TimePoint deadline = std::chrono::steady_clock::now() + 60s;
  while (cutter.calls < Truncator::max_waiting && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(1ms);
  }
  EXPECT_TRUE(fails_with(truncate("0", 0), EAGAIN, "too many"));
  cutter.stalled = false;
  cutter.stalled.notify_all();
}

TEST_F(ApplyOnce, ACommitOfUnknownOutcomeIsNotAppliedAgain) {
  must(mkdir("first"));
  const auto hidden = [&](auto change) {
    store.hide_next_commit = true;
    return change().has_value() && !store.hide_next_commit;
  };
  EXPECT_TRUE(hidden([&] { return mkdir("d"); }));
  EXPECT_TRUE(hidden([&] { return create("d/f"); }));
  EXPECT_TRUE(hidden([&] { return truncate("d/f", 0); }));
  EXPECT_EQ(must(stat("d/f")).epoch, epoch_of_now());
  EXPECT_TRUE(hidden([&] { return rename("d/f", "g"); }));
  EXPECT_TRUE(hidden([&] { return rmdir("d"); }));
  EXPECT_EQ(must(stat("/")).links, 3);
}

TEST_F(ApplyOnce, ARepeatGetsTheFirstReplyAndNoLongerGrant) {
  const auto request = open_request("f", O_WRONLY | O_CREAT | O_EXCL);
  const auto first = must(file_system.serve(request));
  must(unlink("f"));
  clock.advance(10s);
  const auto repeat = must(file_system.serve(request));
  EXPECT_EQ(*repeat.inode, *first.inode);
  EXPECT_EQ(*repeat.grant, *first.grant);
  EXPECT_TRUE(fails_with(stat("f"), ENOENT));
}

TEST_F(ApplyOnce, ARefusedRequestStaysRefused) {
  must(mkdir("d"));
  const auto request = mkdir_request("d");
  EXPECT_TRUE(fails_with(file_system.serve(request), EEXIST));
  must(rmdir("d"));
  EXPECT_TRUE(fails_with(file_system.serve(request), EEXIST));
}

TEST_F(ApplyOnce, SettledRequestsAreForgottenAndRefused) {
  const auto request = mkdir_request("d");
  must(file_system.serve(request));
  must(rmdir("d"));
  renew(client);
  EXPECT_TRUE(fails_with(file_system.serve(request), EALREADY));
  store.before_next_commit = [&] { renew(client); };
  EXPECT_TRUE(fails_with(mkdir("overtaken"), EALREADY));
  EXPECT_EQ(count_keys("ma"), 0);
}

TEST_F(ApplyOnce, ARenewalDoesNotConflictWithAnOutstandingRequest) {
  must(mkdir("first"));
  store.writing_commits = 0;
  store.before_next_commit = [&] {
    must(file_system.serve(
        wire::LeaseRequestT{.client = client, .renewal = 1, .settled_below = sequence}));
  };
  must(mkdir("second"));
  EXPECT_EQ(store.writing_commits, 2);
}

TEST_F(ApplyOnce, AChangeWithoutAnIdIsRefused) {
  auto request = mkdir_request("d");
  request.id = {};
  EXPECT_TRUE(fails_with(file_system.serve(request), EINVAL, "request id"));
}

}  // namespace
}  // namespace spate::meta
