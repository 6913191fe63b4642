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

constexpr TimePoint now = TimePoint(1h);

class KernelCaches : public ::testing::Test {
 protected:
  KernelCaches() { cache.on_lookup(at_version(1), now); }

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
  cache.on_attributes(at_version(2), now);
  EXPECT_EQ(open(2), std::pair(true, true));
  cache.on_attributes_discarded(id, 2);
  EXPECT_EQ(open(2), std::pair(false, true));
  cache.on_pages_discarded(id, 2);
  EXPECT_EQ(open(2), std::pair(false, false));
}

TEST_F(KernelCaches, AreRememberedUntilEveryLookupIsForgotten) {
  open(1);
  cache.on_lookup(at_version(2), now);
  cache.on_forget(id, 1);
  EXPECT_EQ(open(2), std::pair(true, true));
  cache.on_forget(id, 1);
  cache.on_lookup(at_version(3), now);
  EXPECT_EQ(open(3), std::pair(false, false));
}

TEST_F(KernelCaches, KeepTheLastAttributesOfARemovedInode) {
  wire::InodeT device = at_version(1);
  device.kind = wire::FileKind::block_device;
  device.mode = 0640;
  device.device = 0x803;
  device.links = 1;
  cache.on_attributes(device, now);
  device.links = 0;
  device.data_version = 0;
  EXPECT_EQ(cache.as_removed(id), device);
  cache.on_forget(id, 1);
  EXPECT_EQ(cache.as_removed(id), std::nullopt);
}

TEST_F(KernelCaches, KnowOfExtendedAttributesOnlyFromFreshRepliesThatWereNotOvertaken) {
  wire::InodeT labelled = at_version(1);
  labelled.ctime_ns = 5;
  labelled.attribute_list_bytes = 7;
  cache.on_attributes(labelled, now);
  cache.on_attributes(at_version(1), now + 1s);
  EXPECT_EQ(cache.attribute_list_bytes(id, now - 1s), 7U);
  EXPECT_EQ(cache.attribute_list_bytes(id, now), std::nullopt);
}

TEST_F(KernelCaches, KeepAListingOnlyFromOneOpeningToTheNextUnderTheSameSeal) {
  EXPECT_FALSE(cache.on_open_directory(id, SealId::none));
  EXPECT_FALSE(cache.on_open_directory(id, SealId{5}));
  EXPECT_TRUE(cache.on_open_directory(id, SealId{5}));
  EXPECT_FALSE(cache.on_open_directory(id, SealId{6}));
  EXPECT_FALSE(cache.on_open_directory(id, SealId::none));
  EXPECT_FALSE(cache.on_open_directory(id, SealId::none));
}

TEST_F(KernelCaches, AnswerOnceForADirectoryAfterACreateIfNothingElseHasChanged) {
  wire::InodeT file;
  file.ctime_ns = 7;
  const auto mtime_after_create = [&](TimePoint since) {
    cache.on_created(id, file);
    const auto known = cache.take_after_create(id, since);
    return known ? known->inode.mtime_ns : -1;
  };
  EXPECT_EQ(mtime_after_create(now - 1s), 7);
  EXPECT_FALSE(cache.take_after_create(id, now - 1s));
  EXPECT_EQ(mtime_after_create(now), -1);
  cache.on_names_changed(now + 1ms);
  EXPECT_EQ(mtime_after_create(now - 1s), -1);
}

}  // namespace
}  // namespace spate::fuse
