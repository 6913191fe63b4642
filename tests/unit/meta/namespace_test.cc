// Paths, directories, permissions, and races between changes to them.
#include <fcntl.h>

#include "meta/keys.h"
#include "unit/meta/fixture.h"

namespace spate::meta {
namespace {

using Namespace = MetaTest;
using Permissions = MetaTest;
using Races = MetaTest;

TEST_F(Namespace, TheRootIsMadeOnce) {
  must(mkdir("kept"));
  must(prepare_store(store, clock.wall_time(), 55, 55));
  const Inode root = must(stat(""));
  EXPECT_EQ(root.uid, 0);
  EXPECT_EQ(root.mode, 0755);
  EXPECT_EQ(root.links, 3);
}

TEST_F(Namespace, ANewerFormatIsRefused) {
  const auto transaction = must(store.begin());
  transaction->set(keys::format(), wire::encode_record(wire::NamespaceFormatT{.version = 4}));
  must(transaction->commit());
  EXPECT_TRUE(
      fails_with(prepare_store(store, clock.wall_time(), 0, 0), EPROTONOSUPPORT, "format 4"));
  EXPECT_TRUE(fails_with(check_format(store), EPROTONOSUPPORT, "format 4"));
}

TEST_F(Namespace, KeysAreAsDocumented) {
  using namespace std::string_literals;
  EXPECT_EQ(keys::entry(InodeId::root, "x"), "md\x56\x92\x16\x1d\x10\x0b\x05\xe5x");
  EXPECT_EQ(keys::removal(ChainId{2}, InodeId{0x103}), "mr\0\0\0\0\0\0\0\2\0\0\0\0\0\0\1\3"s);
}

TEST_F(Namespace, InodeIdsAreNotReusedAfterARestartOrARestore) {
  const InodeId first = must(InodeIds(store, clock).next());
  const InodeId second = must(InodeIds(store, clock).next());
  EXPECT_GT(second, first);
  const auto transaction = must(store.begin());
  transaction->clear(keys::next_inode());
  must(transaction->commit());
  clock.advance(1s);
  EXPECT_GT(must(InodeIds(store, clock).next()), second);
}

TEST_F(Namespace, PathsMayHoldSlashesAndDots) {
  const Inode directory = must(mkdir("a/"));
  const Inode file = must(create("a/f"));
  EXPECT_EQ(must(stat("//a/.//../../a/f")).id, file.id);
  EXPECT_EQ(must(stat("f", true, directory.id)).id, file.id);
  EXPECT_EQ(must(stat("/a", true, directory.id)).id, directory.id);
  EXPECT_EQ(must(stat("", true, file.id)).id, file.id);
  EXPECT_TRUE(fails_with(stat("a/f/"), ENOTDIR, "a/f/"));
  EXPECT_TRUE(fails_with(stat("a/f/."), ENOTDIR));
  EXPECT_TRUE(fails_with(stat("a/missing/f"), ENOENT, "a/missing/f"));
}

TEST_F(Namespace, NamesAreAnyBytesWithinTheLimits) {
  for (const std::string& name : {std::string("\xff\n%"), std::string(255, 'n')}) {
    const InodeId id = must(create(name)).id;
    EXPECT_EQ(must(stat(name)).id, id);
  }
  EXPECT_EQ(must(list(InodeId::root)).entries.back()->name, "\xff\n%");
  EXPECT_TRUE(fails_with(create(std::string(256, 'n')), ENAMETOOLONG));
  EXPECT_TRUE(fails_with(stat(std::string(4096, '/')), ENAMETOOLONG));
  EXPECT_TRUE(fails_with(create(std::string("a\0b", 3)), EINVAL, "NUL"));
}

TEST_F(Namespace, SymlinksAreFollowedAsOnLinux) {
  const Inode directory = must(mkdir("d"));
  const Inode link = must(symlink("/d", "d/absolute"));
  must(symlink("../d/new", "d/dangling"));
  EXPECT_EQ(must(stat("d/absolute/absolute")).id, directory.id);
  EXPECT_EQ(must(stat("d/absolute", false)).id, link.id);
  EXPECT_EQ(must(stat("d/absolute/", false)).id, directory.id);
  EXPECT_TRUE(fails_with(rmdir("d/absolute/"), ENOTDIR));
  EXPECT_TRUE(fails_with(create("d/dangling"), EEXIST));
  const InodeId made = must(open("d/dangling", O_WRONLY | O_CREAT)).inode->id;
  EXPECT_EQ(must(stat("d/new")).id, made);
  EXPECT_TRUE(fails_with(symlink("", "empty"), ENOENT));
}

TEST_F(Namespace, AtMostFortySymlinksAreFollowed) {
  must(create("0"));
  for (int i = 1; i <= 41; ++i) must(symlink(std::to_string(i - 1), std::to_string(i)));
  EXPECT_TRUE(stat("40"));
  EXPECT_TRUE(fails_with(stat("41"), ELOOP));
}

TEST_F(Namespace, MakingAndRemovingGiveLinuxErrors) {
  const Inode directory = must(mkdir("d"));
  must(create("d/f"));
  EXPECT_TRUE(fails_with(mkdir("d"), EEXIST));
  EXPECT_TRUE(fails_with(mkdir("d/.."), EEXIST));
  EXPECT_TRUE(fails_with(open("d", O_WRONLY | O_CREAT), EISDIR));
  EXPECT_TRUE(fails_with(create("new/"), EISDIR));
  EXPECT_TRUE(fails_with(unlink("d"), EISDIR));
  EXPECT_TRUE(fails_with(unlink("d/f/"), ENOTDIR));
  EXPECT_TRUE(fails_with(rmdir("d/f"), ENOTDIR));
  EXPECT_TRUE(fails_with(rmdir("d"), ENOTEMPTY));
  EXPECT_TRUE(fails_with(rmdir("d/."), EINVAL));
  EXPECT_TRUE(fails_with(rmdir("/"), EBUSY));
  must(unlink("d/f"));
  must(rmdir("d"));
  EXPECT_TRUE(fails_with(stat("f", true, directory.id), ESTALE));
  EXPECT_EQ(count_keys(keys::inode(directory.id)), 0);
}

TEST_F(Namespace, RenameGivesLinuxErrors) {
  for (const char* path : {"a", "a/b", "empty"}) must(mkdir(path));
  must(create("a/b/f"));
  must(create("g"));
  EXPECT_TRUE(fails_with(rename("missing", "x"), ENOENT, "missing -> x"));
  EXPECT_TRUE(fails_with(rename("a", "a/b/c"), EINVAL));
  EXPECT_TRUE(fails_with(rename("empty", "a"), ENOTEMPTY));
  EXPECT_TRUE(fails_with(rename("a/b/f", "a"), ENOTEMPTY));
  EXPECT_TRUE(fails_with(rename("g", "empty"), EISDIR));
  EXPECT_TRUE(fails_with(rename("empty", "g"), ENOTDIR));
  EXPECT_TRUE(fails_with(rename("g", "x/"), ENOTDIR));
  EXPECT_TRUE(fails_with(rename("a/.", "x"), EBUSY));
  EXPECT_TRUE(fails_with(rename("g", "a/b/f", true), EEXIST));
  EXPECT_TRUE(rename("a", "./a"));
  EXPECT_TRUE(stat("a/b/f"));
}

TEST_F(Namespace, RenameReplacesAndKeepsLinkCounts) {
  for (const char* path : {"a", "a/moved", "b", "b/old"}) must(mkdir(path));
  const Inode replaced = must(create("replaced"));
  const Inode file = must(create("a/moved/f"));
  must(rename("a/moved", "b/old"));
  must(rename("b/old/f", "replaced"));
  EXPECT_EQ(must(stat("a")).links, 2);
  EXPECT_EQ(must(stat("b/old/..")).links, 3);
  EXPECT_EQ(must(stat("replaced")).id, file.id);
  EXPECT_EQ(must(stat("", true, replaced.id)).links, 0);
}

TEST_F(Namespace, ADirectoryIsListedInPages) {
  const Inode directory = must(mkdir("d"));
  for (const char* path : {"d/c", "d/a", "d/ab", "d/b", "d/a/inner"}) must(mkdir(path));
  const auto first = must(list(directory.id, "", 2));
  ASSERT_EQ(first.entries.size(), 2);
  EXPECT_TRUE(first.more);
  EXPECT_EQ(first.parent, InodeId::root);
  EXPECT_EQ(first.entries[0]->inode->links, 3);
  const auto second = must(list(directory.id, first.entries[1]->name, 2));
  ASSERT_EQ(second.entries.size(), 2);
  EXPECT_EQ(second.entries[0]->name, "b");
  EXPECT_FALSE(second.more);
}

TEST_F(Namespace, ADirectorysTimesFollowItsEntriesAndCanBeSet) {
  must(mkdir("d"));
  for (const int64_t time_ns : {int64_t{-5}, INT64_MAX}) {
    clock.advance(1s);
    must(create(fmt::format("d/{}", time_ns)));
    EXPECT_EQ(must(stat("d")).mtime_ns, unix_nanoseconds(clock.wall_time()));
    EXPECT_EQ(must(stat("d")).ctime_ns, unix_nanoseconds(clock.wall_time()));
    must(change("d", [&](auto& request) { request.mtime_ns = time_ns; }));
    EXPECT_EQ(must(stat("d")).mtime_ns, time_ns);
  }
  must(create("d/last"));
  EXPECT_EQ(must(stat("d")).mtime_ns, unix_nanoseconds(clock.wall_time()));
}

TEST_F(Permissions, ModesApplyByOwnerThenGroupUnlessTheKernelHasChecked) {
  caller.gid = 50;
  must(mkdir("d", 0750));
  must(create("d/f", 0640));
  caller = {.uid = 1, .gid = 1};
  EXPECT_TRUE(fails_with(stat("d/f"), EACCES, "d/f"));
  EXPECT_TRUE(fails_with(list(must(stat("d")).id), EACCES));
  caller.groups = {50};
  EXPECT_TRUE(open("d/f", O_RDONLY));
  EXPECT_TRUE(fails_with(open("d/f", O_RDWR), EACCES));
  EXPECT_TRUE(fails_with(open("d/f", O_RDONLY | O_TRUNC), EACCES));
  EXPECT_TRUE(fails_with(truncate("d/f", 0), EACCES));
  EXPECT_TRUE(fails_with(create("d/g"), EACCES));
  EXPECT_TRUE(fails_with(rename("d/f", "d/g"), EACCES));
  caller.checked = true;
  EXPECT_TRUE(unlink("d/f"));
}

TEST_F(Permissions, AStickyDirectoryProtectsOthersFiles) {
  must(mkdir("tmp", 01777));
  caller = {.uid = 1};
  must(create("tmp/first"));
  caller = {.uid = 2};
  must(create("tmp/second"));
  EXPECT_TRUE(fails_with(unlink("tmp/first"), EPERM));
  EXPECT_TRUE(fails_with(rename("tmp/second", "tmp/first"), EPERM));
  EXPECT_TRUE(unlink("tmp/second"));
}

TEST_F(Permissions, ASetGroupIdDirectoryPassesOnItsGroup) {
  caller.gid = 50;
  must(mkdir("d"));
  must(change("d", [](auto& request) { request.mode = 02777; }));
  caller = {.uid = 1, .gid = 1};
  EXPECT_EQ(must(mkdir("d/inner")).mode, 02755);
  const Inode file = must(create("d/inner/f", 02755));
  EXPECT_EQ(file.gid, 50);
  EXPECT_EQ(file.mode, 0755);
}

TEST_F(Permissions, OnlyTheOwnerChangesAttributesAndOnlyRootGivesAway) {
  must(mkdir("d", 0777));
  caller = {.uid = 1, .gid = 1, .groups = {50}};
  must(create("d/f", 04777));
  EXPECT_TRUE(fails_with(change("d/f", [](auto& request) { request.uid = 2; }), EPERM));
  EXPECT_TRUE(fails_with(change("d/f", [](auto& request) { request.gid = 51; }), EPERM));
  EXPECT_EQ(must(change("d/f", [](auto& request) { request.gid = 50; })).mode, 0777);
  caller = {.uid = 2, .gid = 2};
  EXPECT_TRUE(fails_with(change("d/f", [](auto& request) { request.mode = 0; }), EPERM));
  EXPECT_TRUE(fails_with(change("d/f", [](auto& request) { request.mtime_ns = 1; }), EPERM));
  EXPECT_TRUE(change("d/f", [](auto& request) { request.atime_now = request.mtime_now = true; }));
  caller = {};
  EXPECT_EQ(must(change("d/f", [](auto& request) { request.uid = 2; })).uid, 2);
}

TEST_F(Races, ACreateDefeatsTheRemovalOfItsDirectoryAndTheReverse) {
  must(mkdir("d"));
  store.before_next_commit = [&] { must(create("d/f")); };
  EXPECT_TRUE(fails_with(rmdir("d"), ENOTEMPTY));
  must(unlink("d/f"));
  store.before_next_commit = [&] { must(rmdir("d")); };
  EXPECT_TRUE(fails_with(create("d/f"), ENOENT));
  EXPECT_EQ(count_keys("md"), 0);
}

TEST_F(Races, TwoRenamesCannotFormALoop) {
  std::vector<InodeId> ids;
  for (const char* path : {"a", "a/x", "b", "b/y"}) ids.push_back(must(mkdir(path)).id);
  // By inode, so that only the check for loops reads the other directory.
  const auto move_into = [&](const char* path, InodeId directory) {
    auto request = request_for<wire::RenameRequestT>(path);
    request.new_at = directory;
    request.new_path = "moved";
    return file_system.serve(request);
  };
  store.before_next_commit = [&] { must(move_into("b", ids[1])); };
  EXPECT_TRUE(fails_with(move_into("a", ids[3]), EINVAL));
  EXPECT_TRUE(stat("a/x/moved/y"));
}

TEST_F(Races, ManyThreadsFillOneDirectoryWithoutAConflict) {
  const Inode directory = must(mkdir("d"));
  store.writing_commits = 0;
  {
    std::vector<std::jthread> threads(8);
    for (size_t i = 0; i < threads.size(); ++i) {
      threads[i] = std::jthread([this, i] {
        for (int j = 0; j < 20; ++j) {
          EXPECT_TRUE(create(fmt::format("d/file{}-{}", i, j)));
          EXPECT_TRUE(mkdir(fmt::format("d/directory{}-{}", i, j)));
        }
      });
    }
  }
  EXPECT_EQ(store.writing_commits, 320);
  EXPECT_EQ(must(list(directory.id)).entries.size(), 320);
  EXPECT_EQ(must(stat("d")).links, 162);
}

TEST_F(Races, OneOfManyExclusiveCreatesWins) {
  std::atomic<int> winners = 0;
  {
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 20; ++i) winners += create(std::to_string(i)) ? 1 : 0;
      });
    }
  }
  EXPECT_EQ(winners, 20);
}

}  // namespace
}  // namespace spate::meta
