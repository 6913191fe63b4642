// FindSeal, and the generation that guards the routes which it gives out.
#include "unit/meta/seal_fixture.h"

namespace spate::meta {
namespace {

class SealRoutes : public SealTest {
 protected:
  wire::FindSealReplyT find(std::string path, InodeId at = InodeId::root) {
    auto request = request_for<wire::FindSealRequestT>(std::move(path));
    request.at = at;
    return must(file_system.serve(request));
  }

  uint64_t generation() { return must(route_generation(*must(store.begin()))); }
};

TEST_F(SealRoutes, ThePrefixEndsAtTheFirstDirectoryOfTheTree) {
  must(symlink("data/set/sub", "shortcut"));
  const SealId id = seal("data/set");
  const InodeId top = must(stat("data/set")).id;
  const InodeId sub = must(stat("data/set/sub")).id;
  const auto route = [&](std::string path, InodeId at = InodeId::root) {
    const wire::FindSealReplyT reply = find(std::move(path), at);
    EXPECT_EQ(reply.seal, id);
    EXPECT_EQ(reply.top, top);
    return std::pair(reply.prefix_bytes, reply.entry);
  };
  EXPECT_EQ(route("/data//set/sub/b"), std::pair(10U, top));
  EXPECT_EQ(route("data/set/"), std::pair(8U, top));
  EXPECT_EQ(route("shortcut/b"), std::pair(8U, sub));
  EXPECT_EQ(route("shortcut"), std::pair(8U, sub));
  EXPECT_EQ(route("b", sub), std::pair(0U, sub));
  EXPECT_EQ(route("", sub), std::pair(0U, sub));
  EXPECT_EQ(find("data/set").manifest->inode->length, 100);
  EXPECT_EQ(find("data/set").manifest->grant->write_reach, 0);
}

TEST_F(SealRoutes, OnlyAPathThroughATreeWithAManifestFindsIt) {
  must(link("data/set/a", "alias"));
  must(act("data/set", wire::SealAction::begin));
  run_sealer();
  EXPECT_EQ(find("data/set/a").seal, SealId::none);
  seal("data/set");
  for (const char* path : {"alias", "outside", "data", "data/set/.."}) {
    EXPECT_EQ(find(path).seal, SealId::none) << path;
  }
  must(act("data/set", wire::SealAction::revoke));
  EXPECT_EQ(find("data/set/a").seal, SealId::none);
  EXPECT_EQ(count_keys("mv"), 0);
}

TEST_F(SealRoutes, OfNestedTreesTheOutermostIsGiven) {
  seal("data/set/sub");
  const SealId outer = seal("data");
  seal("data/set");
  EXPECT_EQ(find("data/set/sub/b").seal, outer);
  EXPECT_EQ(find("b", must(stat("data/set/sub")).id).seal, outer);
}

TEST_F(SealRoutes, TheGenerationRisesOnlyWhenAWatchedInodeChanges) {
  must(symlink("data", "current"));
  seal("data/set");
  const auto is_broken_by = [&](const char* path, const std::function<void()>& action) {
    const uint64_t before = find(path).route_generation;
    action();
    return generation() != before;
  };
  EXPECT_FALSE(is_broken_by("current/set/a", [&] {
    must(mkdir("data/new"));
    must(rename("data/new", "new"));
    must(change("data", [](auto& request) { request.mtime_now = true; }));
  }));
  const int commits = store.writing_commits;
  find("current/set/a");
  EXPECT_EQ(store.writing_commits, commits);

  EXPECT_TRUE(is_broken_by("current/set/a", [&] { must(rename("outside", "current")); }));
  EXPECT_TRUE(is_broken_by("data/set/a",
                           [&] { must(change("", [](auto& request) { request.mode = 0700; })); }));
  EXPECT_TRUE(is_broken_by("data/set/a",
                           [&] { must(change("data", [](auto& request) { request.gid = 3; })); }));
  EXPECT_TRUE(is_broken_by("new/../data/set/a", [&] { must(rmdir("new")); }));
  EXPECT_TRUE(is_broken_by("data/set/a", [&] { must(rename("data", "moved")); }));
  EXPECT_TRUE(is_broken_by("moved/set/a", [&] { must(detach("moved")); }));
}

TEST_F(SealRoutes, ARenameThatBeganBeforeTheFirstWatchStillBreaksTheRoute) {
  seal("data/set");
  uint64_t given = 0;
  store.before_next_commit = [&] { given = find("data/set/a").route_generation; };
  must(rename("data", "moved"));
  EXPECT_GT(generation(), given);
}

}  // namespace
}  // namespace spate::meta
