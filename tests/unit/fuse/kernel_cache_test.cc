#include "fuse/kernel_cache.h"

#include <gtest/gtest.h>

namespace spate::fuse {
namespace {

constexpr InodeId id{9};

wire::InodeT at_version(uint64_t version) {
  wire::InodeT inode;
  inode.id = id;
  inode.data_version = version;
  return inode;
}

class KernelCaches : public ::testing::Test {
 protected:
  KernelCaches() { cache.on_lookup(at_version(1)); }

  // Whether attributes, and whether pages, must go.
  std::pair<bool, bool> open(uint64_t version) {
    const KernelCache::Staleness stale = cache.on_open(at_version(version));
    return {stale.attributes, stale.pages};
  }

  KernelCache cache;
};

TEST_F(KernelCaches, AreKeptWhileTheFileIsUnchanged) {
  EXPECT_EQ(open(1), std::pair(false, false));
  EXPECT_EQ(open(1), std::pair(false, false));
}

TEST_F(KernelCaches, AreDistrustedByEveryOpenUntilTheyHaveBeenDiscarded) {
  open(1);
  cache.on_attributes(at_version(2));
  EXPECT_EQ(open(2), std::pair(true, true));
  cache.on_attributes_discarded(id, 2);
  EXPECT_EQ(open(2), std::pair(false, true));
  cache.on_pages_discarded(id, 2);
  EXPECT_EQ(open(2), std::pair(false, false));
}

TEST_F(KernelCaches, AreRememberedUntilEveryLookupIsForgotten) {
  open(1);
  cache.on_lookup(at_version(2));
  cache.on_forget(id, 1);
  EXPECT_EQ(open(2), std::pair(true, true));
  cache.on_forget(id, 1);
  cache.on_lookup(at_version(3));
  EXPECT_EQ(open(3), std::pair(false, false));
}

}  // namespace
}  // namespace spate::fuse
