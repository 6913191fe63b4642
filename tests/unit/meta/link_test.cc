// Hard links, special files, exchanges, allocation and directories' layouts.
#include <fcntl.h>

#include "meta/keys.h"
#include "unit/meta/fixture.h"

namespace spate::meta {
namespace {

using Links = MetaTest;
using SpecialFiles = MetaTest;
using Exchanges = MetaTest;
using SetGroupId = MetaTest;

TEST_F(Links, AFileLivesUntilItsLastNameGoes) {
  const Inode file = must(create("a"));
  clock.advance(1s);
  const Inode linked = must(link("", "b", file.id));
  EXPECT_EQ(linked.links, 2);
  EXPECT_GT(linked.ctime_ns, file.ctime_ns);
  must(rename("a", "b"));
  must(unlink("a"));
  EXPECT_EQ(must(stat("b")).links, 1);
  EXPECT_EQ(count_keys("mo"), 0);
  must(unlink("b"));
  EXPECT_EQ(count_keys("mo"), 1);
  EXPECT_TRUE(fails_with(link("", "c", file.id), ENOENT));
  EXPECT_THAT(audit(), ::testing::IsEmpty());
}

TEST_F(Links, ASymlinkIsLinkedItself) {
  const Inode original = must(symlink("nowhere", "a"));
  EXPECT_EQ(must(link("a", "b")).id, original.id);
  must(unlink("a"));
  EXPECT_EQ(must(stat("b", false)).links, 1);
  must(unlink("b"));
  EXPECT_TRUE(fails_with(stat("", false, original.id), ESTALE));
}

TEST_F(Links, GiveLinuxErrors) {
  must(mkdir("d"));
  Inode file = must(create("f"));
  EXPECT_TRUE(fails_with(link("missing", "f"), ENOENT, "missing -> f"));
  EXPECT_TRUE(fails_with(link("d", "f"), EEXIST));
  EXPECT_TRUE(fails_with(link("d", "new"), EPERM));
  EXPECT_TRUE(fails_with(link("f", "new/"), ENOENT));
  EXPECT_TRUE(fails_with(link("f/", "new"), ENOTDIR));
  file.links = wire::max_links - 1;
  const auto transaction = must(store.begin());
  transaction->set(keys::inode(file.id), wire::encode_record(file));
  must(transaction->commit());
  must(link("f", "last"));
  EXPECT_TRUE(fails_with(link("f", "new"), EMLINK));
}

TEST_F(Links, OthersMayLinkOnlyHarmlessFilesThatTheyCanReadAndWrite) {
  must(mkdir("d", 0777));
  for (const uint32_t mode : {0666, 0644, 04666, 02676})
    must(create(fmt::format("{:o}", mode), mode));
  must(mknod("fifo", wire::FileKind::fifo));
  caller = {.uid = 1, .gid = 1};
  EXPECT_TRUE(link("666", "d/allowed"));
  EXPECT_TRUE(fails_with(link("666", "new"), EACCES));
  for (const char* path : {"644", "4666", "2676", "fifo"}) {
    EXPECT_TRUE(fails_with(link(path, "d/new"), EPERM)) << path;
  }
  caller.checked = true;
  EXPECT_TRUE(link("644", "d/new"));
}

TEST_F(SpecialFiles, OnlyRootMakesDevices) {
  using enum wire::FileKind;
  must(mkdir("d", 0777));
  EXPECT_EQ(must(mknod("d/disk", block_device, 0x801)).device, 0x801);
  EXPECT_TRUE(fails_with(open("d/disk", O_RDONLY), ENXIO));
  EXPECT_TRUE(fails_with(truncate("d/disk", 0), EINVAL));
  caller = {.uid = 1, .gid = 1};
  EXPECT_EQ(must(mknod("d/fifo", fifo, 5)).device, 0);
  EXPECT_TRUE(mknod("d/socket", socket));
  EXPECT_TRUE(mknod("d/whiteout", character_device, 0));
  EXPECT_TRUE(fails_with(mknod("d/null", character_device, 0x103), EPERM));
  EXPECT_TRUE(fails_with(mknod("d/disk", block_device, 1), EEXIST));
  EXPECT_TRUE(fails_with(mknod("null", character_device, 0x103), EACCES));
  EXPECT_TRUE(fails_with(mknod("d/new/", fifo), ENOENT));
  EXPECT_TRUE(fails_with(mknod("d/new", file), EINVAL));
  EXPECT_TRUE(fails_with(mknod("d/new", static_cast<wire::FileKind>(99)), EINVAL));
  EXPECT_THAT(audit(), ::testing::IsEmpty());
}

TEST_F(Exchanges, SwapAFileAndADirectory) {
  for (const char* path : {"a", "b"}) must(mkdir(path));
  const Inode directory = must(mkdir("a/x"));
  must(create("a/x/inner"));
  const Inode file = must(create("b/y"));
  must(exchange("a/x/", "b/y"));
  EXPECT_EQ(must(stat("a/x")).id, file.id);
  EXPECT_EQ(must(stat("b/y")).id, directory.id);
  EXPECT_EQ(must(stat("a")).links, 2);
  EXPECT_EQ(must(stat("b/y/..")).links, 3);
  EXPECT_THAT(audit(), ::testing::IsEmpty());
}

TEST_F(Exchanges, GiveLinuxErrors) {
  for (const char* path : {"a", "a/b"}) must(mkdir(path));
  must(mkdir("tmp", 01777));
  must(mkdir("open", 0777));
  must(mkdir("open/roots"));
  must(create("tmp/roots"));
  EXPECT_TRUE(fails_with(exchange("a", "missing"), ENOENT));
  EXPECT_TRUE(fails_with(exchange("a", "a/b"), EINVAL));
  EXPECT_TRUE(fails_with(exchange("a/b", "a"), EINVAL));
  EXPECT_TRUE(fails_with(exchange("a", "tmp/roots/"), ENOTDIR));
  caller = {.uid = 1, .gid = 1};
  must(create("tmp/mine"));
  EXPECT_TRUE(fails_with(exchange("tmp/mine", "tmp/roots"), EPERM));
  EXPECT_TRUE(fails_with(exchange("tmp/mine", "open/roots"), EACCES));
}

TEST_F(SetGroupId, TheKernelIsTrustedWithTheGroupsOfACheckedCaller) {
  caller.gid = 50;
  must(mkdir("d"));
  must(change("d", [](auto& request) { request.mode = 02777; }));
  caller = {.uid = 1, .gid = 1, .checked = true};
  EXPECT_EQ(must(create("d/f", 02755)).mode, 02755);
  EXPECT_EQ(must(change("d/f", [](auto& request) { request.mode = 02644; })).mode, 02644);
  EXPECT_EQ(must(truncate("d/f", 0)).mode, 02644);
  caller.checked = false;
  EXPECT_EQ(must(truncate("d/f", 0)).mode, 0644);
}

class Allocation : public MetaTest {
 protected:
  uint64_t allocated_after(uint64_t length, uint64_t written, uint64_t punched) {
    wire::PublishRequestT request = publishing(must(stat("f")), length);
    request.written_bytes = written;
    request.punched_bytes = punched;
    return must(file_system.serve(request)).inode->allocated_bytes;
  }

  Inode file_ = must(create("f"));
};

TEST_F(Allocation, OnlyGrowsTheFileAndKeepsItsEpoch) {
  const Inode grown = *must(allocate(file_, 100)).inode;
  EXPECT_EQ(grown.epoch, file_.epoch);
  EXPECT_GT(grown.data_version, file_.data_version);
  EXPECT_EQ(must(allocate(file_, 50)).inode->length, 100);
  EXPECT_EQ(cutter.calls, 0);
  EXPECT_TRUE(fails_with(allocate(file_, UINT64_MAX), EFBIG));
}

TEST_F(Allocation, WaitsForAnUnfinishedCut) {
  kill_all_chains();
  EXPECT_FALSE(truncate("f", 0));
  EXPECT_TRUE(fails_with(allocate(file_, 100), EAGAIN));
  cutter.dead.clear();
  EXPECT_FALSE(must(allocate(file_, 100)).inode->cutting);
}

TEST_F(Allocation, TheEstimateStaysWithinTheLengthAndAboveZero) {
  EXPECT_EQ(must(truncate("f", 1000)).allocated_bytes, 0);
  EXPECT_EQ(allocated_after(0, 0, 10), 0);
  EXPECT_EQ(allocated_after(300, 300, 0), 300);
  EXPECT_EQ(allocated_after(0, 0, 100), 200);
  EXPECT_EQ(allocated_after(0, 0, UINT64_MAX), 1);
  EXPECT_EQ(allocated_after(0, UINT64_MAX, 0), 1000);
  EXPECT_EQ(must(truncate("f", 10)).allocated_bytes, 10);
  EXPECT_EQ(must(truncate("f", 0)).allocated_bytes, 0);
  EXPECT_EQ(allocated_after(5, 0, 0), 1);
}

class Patterns : public MetaTest {
 protected:
  Result<wire::InodeReplyT> set_layout(std::string path, uint32_t chunk_bytes, uint32_t width,
                                       ChainTableId table = ChainTableId::none) {
    auto request = request_for<wire::SetLayoutRequestT>(std::move(path));
    request.chunk_bytes = chunk_bytes;
    request.stripe_width = width;
    request.chain_table = table;
    return file_system.serve(request);
  }

  Inode directory_ = must(mkdir("d", 0777));
};

TEST_F(Patterns, AreInheritedAndNarrowedToTheTable) {
  must(set_layout("d", 64 * kib, 0));
  must(set_layout("d", 0, 100));
  EXPECT_EQ(must(mkdir("d/inner")).layout.stripe_width(), 100);
  const Inode file = must(create("d/inner/f"));
  EXPECT_EQ(file.layout.chunk_bytes(), 64 * kib);
  EXPECT_EQ(file.layout.stripe_width(), 4);
}

TEST_F(Patterns, AreValidatedAndOnlyTheOwnersToSet) {
  for (const uint32_t bytes : {4096U, 100'000U, 1U << 30}) {
    EXPECT_TRUE(fails_with(set_layout("d", bytes, 0), EINVAL, "power of two"));
  }
  EXPECT_TRUE(fails_with(set_layout("d", 0, cluster::max_stripe_width + 1), EINVAL));
  EXPECT_TRUE(fails_with(set_layout("d", 0, 0, ChainTableId{9}), EAGAIN));
  clock.advance(1s);
  EXPECT_EQ(must(set_layout("d", 0, 0)).inode->ctime_ns, directory_.ctime_ns);
  must(create("f"));
  EXPECT_TRUE(fails_with(set_layout("f", 0, 1), ENOTDIR));
  caller = {.uid = 1, .checked = true};
  EXPECT_TRUE(fails_with(set_layout("d", 0, 0), EPERM));
}

}  // namespace
}  // namespace spate::meta
