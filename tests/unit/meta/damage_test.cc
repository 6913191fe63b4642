// Walks and removals that meet damaged records.
#include "meta/keys.h"
#include "meta/records.h"
#include "meta/tree_walker.h"
#include "unit/meta/fixture.h"

namespace spate::meta {
namespace {

class DamagedTrees : public MetaTest {
 protected:
  void plant(const std::string& key, const std::string& value) {
    must(kv::run_transaction(store, [&](kv::Transaction& transaction) -> Result<> {
      transaction.set(key, value);
      return {};
    }));
  }

  // Makes /d, with a stray entry for /live.
  void make_stray_entry() {
    const Inode live = must(mkdir("live"));
    must(create("live/f"));
    plant(keys::entry(must(mkdir("d")).id, "stray"),
          wire::encode_record(wire::DirectoryEntryT{.inode = live.id}));
  }
};

TEST_F(DamagedTrees, ARemovalDoesNotFollowAStrayEntry) {
  make_stray_entry();
  must(detach("d"));
  finish_background_work();
  EXPECT_TRUE(stat("live/f"));
}

TEST_F(DamagedTrees, AWalkDoesNotFollowAStrayEntry) {
  make_stray_entry();
  must(set_quota("d", 100));
  finish_background_work();
  EXPECT_EQ(must(stat("live")).parent, InodeId::root);
}

TEST_F(DamagedTrees, ARemovalPutsBackWhatItCannotAccountFor) {
  must(mkdir("d"));
  const Inode inner = must(mkdir("d/inner"));
  must(set_quota("d/inner", 100));
  for (const char* path : {"d/inner/f", "d/z"}) must(create(path));
  plant(keys::tree(inner.id), "damaged");
  must(detach("d"));
  finish_background_work();
  EXPECT_TRUE(stat("d/inner/f"));
  EXPECT_TRUE(fails_with(stat("d/z"), ENOENT));
}

TEST_F(DamagedTrees, AWalkOfAMissingDirectoryHoldsUpNoOther) {
  const Inode top = must(mkdir("d"));
  must(create("d/f"));
  must(set_quota("d", 100));
  plant(keys::walk(top.id, InodeId{UINT64_MAX - 1}), wire::encode_record(wire::DirectoryCursorT{}));
  must(TreeWalker(store, clock).step());
  EXPECT_EQ(usage("d").inodes, 2);
}

TEST_F(DamagedTrees, AnUnreadableCounterKeepsOnlyItsOwnTree) {
  const Inode damaged = must(mkdir("a"));
  must(mkdir("b"));
  for (const char* path : {"a", "b"}) {
    must(set_quota(path, 100));
    must(rmdir(path));
  }
  plant(keys::tree_inodes(damaged.id), "bad");
  must(TreeWalker(store, clock).step());
  EXPECT_EQ(count_keys("mz"), 1);
}

}  // namespace
}  // namespace spate::meta
