// Detached directories, and their removal in the background.
#include "meta/detachments.h"
#include "meta/keys.h"
#include "meta/remover.h"
#include "unit/meta/fixture.h"

namespace spate::meta {
namespace {

class Detaching : public MetaTest {
 protected:
  // Becomes an ordinary user, who owns home/d and may not remove home/d/roots/kept.
  void make_mixed_directory() {
    must(mkdir("home", 0777));
    caller = user_;
    must(mkdir("home/d"));
    must(create("home/d/f"));
    caller = {};
    must(mkdir("home/d/roots"));
    must(create("home/d/roots/kept"));
    caller = user_;
  }

  template <class Request>
  Request at(const Inode& directory, Request request) {
    request.at = directory.id;
    return request;
  }

  void TearDown() override { EXPECT_THAT(audit(), ::testing::IsEmpty()); }

  const wire::CallerT user_{.uid = 1, .gid = 1};
};

TEST_F(Detaching, ADeepTreeGoesAtOnceAndIsRemovedAcrossRestarts) {
  std::string path;
  for (int depth = 0; depth < 20; ++depth) {
    must(mkdir(path += "/d"));
    for (const char* name : {"/a", "/z"}) must(create(path + name));
  }
  must(link("d/a", "survivor"));
  must(set_quota("d/d", 100));
  const Inode open_file = must(stat("d/d/a"));
  must(detach("d"));
  EXPECT_TRUE(fails_with(stat("d"), ENOENT));
  EXPECT_EQ(must(stat("")).links, 2);

  size_t removed = 0;
  for (int step = 0; step < 100 && must(count_detachments(store)) == 1; ++step) {
    const size_t batch = must(Remover(store, clock, 3).step()).entries_removed;
    EXPECT_LE(batch, 3);
    removed += batch;
    ASSERT_THAT(audit(), ::testing::IsEmpty());
  }
  EXPECT_EQ(removed, 60);
  EXPECT_EQ(must(stat("survivor")).links, 1);
  EXPECT_EQ(must(publish(open_file, 5)).links, 0);
  EXPECT_EQ(count_keys("mo"), 39);
  EXPECT_EQ(count_keys("mx") + count_keys("my"), 0);
  EXPECT_EQ(usage("").inodes, 2);
}

TEST_F(Detaching, GivesTheErrorsOfARemoval) {
  must(mkdir("tmp", 01777));
  must(mkdir("tmp/d", 0777));
  must(symlink("tmp", "link"));
  EXPECT_TRUE(fails_with(detach("missing"), ENOENT));
  EXPECT_TRUE(fails_with(detach("link/"), ENOTDIR));
  EXPECT_TRUE(fails_with(detach("/"), EBUSY));
  EXPECT_TRUE(fails_with(detach("tmp/d/.."), EINVAL));
  caller = {.uid = 1, .checked = true};
  EXPECT_TRUE(fails_with(detach("tmp"), EACCES));
  EXPECT_TRUE(fails_with(detach("tmp/d"), EPERM));
}

TEST_F(Detaching, NothingEntersOrLeavesADetachedDirectory) {
  must(mkdir("d"));
  const Inode inner = must(mkdir("d/inner"));
  const Inode file = must(create("d/inner/f"));
  must(create("outside"));
  must(detach("d"));
  EXPECT_TRUE(fails_with(file_system.serve(at(inner, mkdir_request("new"))), ESTALE));
  EXPECT_TRUE(fails_with(link("", "saved", file.id), ESTALE));
  const auto move = [&]<class Request>(Request request, InodeId to) {
    request.new_at = to;
    request.new_path = "new";
    return file_system.serve(request);
  };
  EXPECT_TRUE(fails_with(move(request_for<wire::LinkRequestT>("outside"), inner.id), ESTALE));
  EXPECT_TRUE(fails_with(move(request_for<wire::RenameRequestT>("outside"), inner.id), ESTALE));
  EXPECT_TRUE(
      fails_with(move(at(inner, request_for<wire::RenameRequestT>("f")), InodeId::root), ESTALE));
  EXPECT_TRUE(mkdir("d"));
}

TEST_F(Detaching, ACreateThatRacesWithItIsRefused) {
  must(mkdir("d"));
  const Inode inner = must(mkdir("d/inner"));
  store.before_next_commit = [&] { must(detach("d")); };
  EXPECT_TRUE(fails_with(file_system.serve(at(inner, mkdir_request("new"))), ESTALE));
}

TEST_F(Detaching, ACreateReadsNoParentsOnceNothingIsPending) {
  const Inode shallow = must(mkdir("a"));
  for (const char* path : {"a/b", "a/b/c", "doomed"}) must(mkdir(path));
  const Inode deep = must(mkdir("a/b/c/d"));
  must(detach("doomed"));
  finish_background_work();
  const auto reads_in = [&](const Inode& directory) {
    store.point_reads = 0;
    must(file_system.serve(at(directory, mkdir_request("new"))));
    return store.point_reads.load();
  };
  // The outcome, the lease, the directory, the entry, the count of detachments and the tree.
  EXPECT_EQ(reads_in(shallow), 6);
  EXPECT_EQ(reads_in(deep), 6);
}

TEST_F(Detaching, OthersMayRemoveTheDirectoryThatIsBeingEmptied) {
  const Inode top = must(mkdir("d"));
  must(mkdir("d/inner"));
  must(create("d/z"));
  must(detach("d"));
  must(Remover(store, clock, 1).step());
  auto request = at(top, request_for<wire::RemoveRequestT>("inner"));
  request.directory = true;
  must(file_system.serve(request));
  store.hide_next_commit = true;
  finish_background_work();
  EXPECT_EQ(usage("").inodes, 1);
}

TEST_F(Detaching, LeavesExactlyWhatRmWould) {
  make_mixed_directory();
  caller = {};
  must(mkdir("home/d/roots/open", 0777));
  must(mkdir("home/d/sticky", 01777));
  must(mkdir("home/d/unreadable", 0733));
  must(mkdir("home/d/unreadable and empty", 0700));
  for (const char* path : {"roots/open/f", "sticky/roots", "unreadable/f"}) {
    must(create(std::string("home/d/") + path));
  }
  caller = user_;
  must(create("home/d/sticky/mine"));
  must(detach("home/d"));
  finish_background_work();
  for (const std::string path : {"roots/kept", "roots/open", "sticky/roots", "unreadable/f"}) {
    EXPECT_TRUE(stat("home/d/" + path)) << path;
  }
  for (const std::string path : {"f", "roots/open/f", "sticky/mine", "unreadable and empty"}) {
    EXPECT_TRUE(fails_with(stat("home/d/" + path), ENOENT)) << path;
  }
  EXPECT_TRUE(create("home/d/new"));
}

TEST_F(Detaching, WhatIsLeftGoesBesideItsOldNameIfThatIsTaken) {
  make_mixed_directory();
  must(detach("home/d"));
  must(create("home/d"));
  finish_background_work();
  const std::string name = must(list(must(stat("home")).id)).entries.at(1)->name;
  EXPECT_THAT(name, ::testing::StartsWith("d.kept-"));
  EXPECT_TRUE(stat("home/" + name + "/roots/kept"));
}

TEST_F(Detaching, WhatIsLeftGoesToLostAndFoundIfItsParentIsGone) {
  make_mixed_directory();
  caller = {};
  must(set_quota("home", 100));
  finish_background_work();
  caller = user_;
  must(detach("home/d"));
  caller = {};
  must(detach("home"));
  finish_background_work();
  EXPECT_EQ(must(stat("lost+found")).mode, 0700);
  EXPECT_TRUE(stat("lost+found/d/roots/kept"));
  EXPECT_EQ(count_keys("mz"), 0);
}

TEST_F(Detaching, AUsersOwnLostAndFoundIsNotUsed) {
  must(change("", [](auto& request) { request.mode = 0777; }));
  make_mixed_directory();
  const Inode users = must(mkdir("lost+found"));
  must(detach("home/d"));
  must(rmdir("home"));
  finish_background_work();
  EXPECT_TRUE(must(list(users.id)).entries.empty());
  EXPECT_EQ(must(list(InodeId::root)).entries.at(1)->inode->uid, 0);
}

}  // namespace
}  // namespace spate::meta
