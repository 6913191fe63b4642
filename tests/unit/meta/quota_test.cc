// Trees, the walks that count them, and their limits.
#include <fcntl.h>

#include "base/random.h"
#include "meta/keys.h"
#include "meta/remover.h"
#include "meta/tree_walker.h"
#include "unit/meta/fixture.h"

namespace spate::meta {
namespace {

class Quotas : public MetaTest {
 protected:
  using Figures = std::pair<uint64_t, uint64_t>;

  Inode write(std::string path, uint64_t length) {
    return must(publish(must(create(std::move(path))), length));
  }
  // Bytes and inodes.
  Figures figures(std::string path) {
    const wire::TreeUsageT tree = usage(std::move(path));
    return {tree.bytes, tree.inodes};
  }
  void make_directories(std::initializer_list<const char*> paths) {
    for (const char* path : paths) must(mkdir(path));
  }

  void TearDown() override { EXPECT_THAT(audit(), ::testing::IsEmpty()); }
};

TEST_F(Quotas, UsageFollowsLengthsAndNamesUpTheChain) {
  make_directories({"a", "a/b"});
  must(set_quota("a/b", {}));
  const Inode file = write("a/b/f", 100);
  must(link("a/b/f", "a/b/g"));
  must(symlink("target", "link"));
  EXPECT_EQ(usage("a/b/f").path, "/a/b");
  EXPECT_EQ(figures("a/b"), Figures(100, 2));
  EXPECT_EQ(figures("a"), Figures(100, 5));
  must(truncate("a/b/f", 40));
  must(unlink("a/b/f"));
  EXPECT_EQ(figures("a/b"), Figures(40, 2));
  must(unlink("a/b/g"));
  EXPECT_FALSE(must(allocate(file, 1000)).room_bytes);
  EXPECT_EQ(figures(""), Figures(0, 4));
}

TEST_F(Quotas, GrowthIsRefusedButAPublishNever) {
  make_directories({"a", "a/b"});
  must(set_quota("a", 100, 3));
  must(set_quota("a/b", 1000));
  const Inode file = write("a/b/f", 60);
  EXPECT_TRUE(fails_with(mkdir("a/b/new"), EDQUOT, "3 inodes"));
  EXPECT_TRUE(fails_with(create("a/new"), EDQUOT));
  EXPECT_TRUE(link("a/b/f", "a/b/g"));
  EXPECT_EQ(must(open("a/b/f", O_WRONLY)).room_bytes, 40);
  EXPECT_FALSE(must(open("a/b/f", O_RDONLY)).room_bytes);
  EXPECT_TRUE(fails_with(truncate("a/b/f", 101), EDQUOT, "100 bytes"));
  EXPECT_TRUE(fails_with(allocate(file, 101), EDQUOT));
  EXPECT_EQ(must(allocate(file, 100)).room_bytes, 0);
  EXPECT_EQ(must(publish(file, 500)).length, 500);
  EXPECT_EQ(must(grant(file.id, 1)).room_bytes, 0);
  EXPECT_TRUE(truncate("a/b/f", 400));
  must(set_quota("a", 0));
  EXPECT_EQ(usage("a").max_inodes, 3);
  EXPECT_EQ(must(grant(file.id, 1)).room_bytes, 600);
}

TEST_F(Quotas, OnlyRootAndTheOwnerOfTheRootSetThem) {
  must(mkdir("d", 0777));
  must(create("f"));
  EXPECT_TRUE(fails_with(set_quota("f", 1), ENOTDIR));
  must(change("", [](auto& request) { request.uid = 2; }));
  caller = {.uid = 1, .checked = true};
  must(mkdir("d/mine"));
  EXPECT_TRUE(fails_with(set_quota("d/mine", 1), EPERM));
  caller = {.uid = 2};
  EXPECT_TRUE(set_quota("d/mine", 1));
}

TEST_F(Quotas, NestingIsLimited) {
  std::string path;
  for (size_t depth = 0; depth < wire::max_nested_quotas; ++depth) {
    must(mkdir(path += "/d"));
    must(set_quota(path, 1));
  }
  must(mkdir(path += "/d"));
  EXPECT_TRUE(fails_with(set_quota(path, 1), EINVAL));
}

TEST_F(Quotas, OnlyTopsAndFilesWithOneNameCrossBetweenTrees) {
  make_directories({"q", "plain", "top"});
  must(set_quota("q", 100));
  must(set_quota("top", 1000));
  write("top/f", 50);
  write("small", 40);
  write("large", 61);
  const Inode twice = write("twice", 1);
  must(link("twice", "again"));
  EXPECT_TRUE(fails_with(rename("plain", "q/x"), EXDEV));
  EXPECT_TRUE(fails_with(rename("twice", "q/x"), EXDEV));
  EXPECT_TRUE(fails_with(link("small", "q/x"), EXDEV));
  must(unlink("again"));
  EXPECT_TRUE(fails_with(link("", "q/x", twice.id), EXDEV));
  must(rename("small", "q/f"));
  EXPECT_TRUE(fails_with(exchange("q/f", "plain"), EXDEV));
  EXPECT_TRUE(fails_with(rename("large", "q/x"), EDQUOT));
  must(exchange("large", "q/f"));
  EXPECT_TRUE(fails_with(rename("top", "q/top"), EDQUOT));
  must(rename("large", "q/f"));
  must(rename("top", "q/top"));
  EXPECT_EQ(figures("q"), Figures(90, 4));
  EXPECT_EQ(usage("q/top/f").path, "/q/top");
}

TEST_F(Quotas, WhatADirectoryHeldIsCountedByAWalkThatSurvivesRestarts) {
  make_directories({"a", "a/b", "a/b/inner", "other"});
  must(set_quota("a/b/inner", 1000));
  must(set_quota("other", 1000));
  for (const char* path : {"a/1", "a/2", "a/b/3", "a/b/inner/4"}) write(path, 10);
  must(set_quota("a", 1000));
  EXPECT_FALSE(usage("other").counting);
  for (int step = 0; step < 20 && usage("a").counting; ++step) {
    must(TreeWalker(store, clock, 1).step());
    EXPECT_THAT(audit(), ::testing::IsEmpty());
  }
  EXPECT_FALSE(usage("a").counting);
  EXPECT_EQ(figures("a"), Figures(40, 7));
}

TEST_F(Quotas, AWalkUnderWayCausesNoSpuriousRefusalAndHidesNoCrossing) {
  make_directories({"a", "a/b", "a/b/c", "outside"});
  const Inode file = write("a/b/f", 10);
  write("a/b/g", 10);
  write("a/b/c/h", 10);
  must(set_quota("a", 1, 1));
  EXPECT_TRUE(fails_with(rename("a/b/c", "outside/c"), EXDEV));
  EXPECT_TRUE(fails_with(link("", "outside/f", file.id), EXDEV));
  EXPECT_TRUE(link("", "a/f", file.id));
  EXPECT_TRUE(rename("a/b/g", "a/g"));
  EXPECT_TRUE(rename("a/b/c", "a/c"));
  finish_background_work();
  EXPECT_EQ(figures("a"), Figures(30, 6));
}

TEST_F(Quotas, NothingSlipsPastABatchOfTheWalk) {
  make_directories({"a", "a/b"});
  write("a/z", 1);
  must(set_quota("a", 1000));
  store.before_next_commit = [&] {
    write("a/b/new", 10);
    must(rename("a/z", "a/a"));
  };
  finish_background_work();
  EXPECT_EQ(figures("a"), Figures(11, 4));
}

TEST_F(Quotas, SettingOneDoesNotConflictWithChangesToTheEntries) {
  must(mkdir("a"));
  must(create("a/z"));
  store.writing_commits = 0;
  store.before_next_commit = [&] { must(create("a/new")); };
  must(set_quota("a", 1000));
  EXPECT_EQ(store.writing_commits, 2);
  finish_background_work();
  EXPECT_EQ(figures("a"), Figures(0, 3));
}

TEST_F(Quotas, CreatesUnderALimitDoNotConflict) {
  must(mkdir("a"));
  must(set_quota("a", 1000, 1000));
  store.writing_commits = 0;
  store.before_next_commit = [&] { must(create("a/first")); };
  must(create("a/second"));
  EXPECT_EQ(store.writing_commits, 2);
}

TEST_F(Quotas, ATreeGoesWithItsLastLimitOrItsTop) {
  make_directories({"a", "a/b", "gone"});
  must(set_quota("a", 100));
  must(set_quota("gone", 100));
  write("a/b/f", 10);
  finish_background_work();
  must(set_quota("a", 0, 0));
  EXPECT_EQ(usage("a/b").path, "/");
  EXPECT_TRUE(rename("a/b", "b"));
  must(rmdir("gone"));
  finish_background_work();
  EXPECT_EQ(count_keys("mz"), 0);
  EXPECT_EQ(count_keys("mq"), count_keys(keys::tree(InodeId::root)));
  EXPECT_EQ(figures(""), Figures(10, 4));
}

TEST_F(Quotas, ATopWaitsToMoveIntoWhatStillBearsItsTag) {
  must(mkdir("a"));
  must(set_quota("a", 100));
  make_directories({"a/b", "a/b/c"});
  must(set_quota("a", 0));
  must(rename("a/b", "b"));
  EXPECT_TRUE(fails_with(rename("a", "b/c/a"), EAGAIN));
  must(set_quota("a", 100));
  EXPECT_TRUE(fails_with(rename("a", "b/c/a"), EAGAIN));
  finish_background_work();
  EXPECT_TRUE(rename("a", "b/c/a"));
}

// The audit checks every tag against its directory's, and every counter against the tags.
TEST_F(Quotas, RandomChangesBetweenBatchesKeepEveryInvariant) {
  Random random(1);
  const auto any_path = [&] {
    std::string path;
    for (uint64_t depth = random.below(3) + 1; depth-- > 0;) path += {'/', "abc"[random.below(3)]};
    return path;
  };
  const auto code_of = [](const auto& result) { return result ? 0 : result.error().code; };
  const std::vector<std::function<int()>> changes{
      [&] { return code_of(mkdir(any_path())); },
      [&] { return code_of(mkdir(any_path())); },
      [&] { return code_of(mkdir(any_path())); },
      [&] { return code_of(create(any_path())); },
      [&] { return code_of(truncate(any_path(), random.below(100))); },
      [&] { return code_of(link(any_path(), any_path())); },
      [&] { return code_of(rename(any_path(), any_path())); },
      [&] { return code_of(exchange(any_path(), any_path())); },
      [&] { return code_of(unlink(any_path())); },
      [&] { return code_of(rmdir(any_path())); },
      [&] { return code_of(set_quota(any_path(), random.below(2) * 150)); },
      [&] { return random.below(10) == 0 ? code_of(detach(any_path())) : 0; }};
  TreeWalker walker(store, clock, 1);
  Remover remover(store, clock, 1);
  for (int turn = 1; turn <= 3000; ++turn) {
    const int code = changes[random.below(changes.size())]();
    ASSERT_TRUE(code != EBADMSG && code != ESTALE) << "turn " << turn << ": " << code;
    if (turn % 15 != 0) continue;
    must(walker.step());
    must(remover.step());
    renew(client);
    ASSERT_THAT(audit(), ::testing::IsEmpty()) << "turn " << turn;
  }
  finish_background_work();
}

}  // namespace
}  // namespace spate::meta
