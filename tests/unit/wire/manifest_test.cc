#include <map>

#include "support/manifests.h"
#include "support/results.h"

namespace spate::wire {
namespace {

using testing::build_manifest;
using testing::fails_with;
using testing::must;
using testing::sample_inode;
using testing::sample_manifest;
using testing::sample_name;

Result<ManifestIndex> index_of(std::string_view bytes, SealId seal = testing::sample_seal) {
  return ManifestIndex::read(seal, bytes.size(), testing::reading(bytes));
}

InodeT arbitrary_inode(uint64_t id, const std::string& name, Random& random) {
  InodeT inode = sample_inode(id, static_cast<FileKind>(random.below(raw(FileKind::MAX) + 1)));
  for (uint32_t* field : {&inode.uid, &inode.gid, &inode.links, &inode.write_reach,
                          &inode.attribute_list_bytes, &inode.attribute_bytes}) {
    *field = static_cast<uint32_t>(random.next());
  }
  for (uint64_t* field :
       {&inode.length, &inode.data_version, &inode.device, &inode.allocated_bytes}) {
    *field = random.next() >> random.below(64);
  }
  for (int64_t* field : {&inode.atime_ns, &inode.mtime_ns, &inode.ctime_ns}) {
    *field = static_cast<int64_t>(random.next());
  }
  const auto word = [&] { return static_cast<uint32_t>(random.next()); };
  inode.mode = word() & 07777;
  inode.parent = InodeId{random.next()};
  inode.tree = InodeId{random.next()};
  inode.epoch = Epoch{random.next()};
  inode.sealed_epoch = Epoch{random.next()};
  inode.layout = Layout(random.next(), word(), ChainTableId{word()}, word(), word());
  if (inode.kind == FileKind::file) {
    inode.backed = std::exchange(inode.device, 0) % 2 == 1;  // A regular file has no device.
  }
  if (inode.kind == FileKind::directory) inode.name = name;
  if (inode.kind == FileKind::symlink) inode.symlink_target.assign(1 + random.below(4095), 't');
  return inode;
}

TEST(Manifest, KeepsEveryFieldAndFindsEachEntryByNameAndByInode) {
  Random random(1);
  std::map<std::string, InodeT> expected;
  while (expected.size() < 2000) {
    const std::string name = std::string(random.below(236), '\xff') + std::to_string(random.next());
    expected[name] = arbitrary_inode(random.next(), name, random);
  }
  const std::string bytes = build_manifest([&](ManifestBuilder& builder) {
    for (const auto& [name, inode] : expected) must(builder.add(EntryPosition::top, name, inode));
  });
  const ManifestIndex index = must(index_of(bytes));
  ASSERT_GT(index.entry_pages, 5);
  const Manifest manifest = testing::manifest_over(index, bytes);
  for (const auto& [name, inode] : expected) {
    EXPECT_EQ(must(manifest.find(EntryPosition::top, name)).value().inode, inode);
    EXPECT_EQ(must(manifest.find(inode.id)).value().name, name);
    EXPECT_FALSE(must(manifest.find(EntryPosition::top, name + "x")));
    EXPECT_FALSE(must(manifest.find(EntryPosition{1}, name)));
    EXPECT_FALSE(must(manifest.find(InodeId{raw(inode.id) + 1})));
  }
}

TEST(Manifest, ListsADirectoryAcrossPages) {
  constexpr uint64_t files = 80'000;
  const std::string bytes = sample_manifest(files);
  const ManifestIndex index = must(index_of(bytes));
  ASSERT_GT(index.entry_pages, 2);
  ASSERT_GT(index.pages.size() - index.entry_pages, 1);
  const Manifest manifest = testing::manifest_over(index, bytes);
  EXPECT_EQ(must(manifest.list(EntryPosition::top, "", 10)).size(), 2);
  EXPECT_TRUE(must(manifest.list(EntryPosition{2}, "", 10)).empty());

  uint64_t listed = 0;
  for (std::string after;;) {
    const auto entries = must(manifest.list(EntryPosition{1}, after, 777));
    if (entries.empty()) break;
    for (const ManifestEntry& entry : entries) ASSERT_EQ(entry.name, sample_name(listed++));
    after = entries.back().name;
    EXPECT_EQ(must(manifest.find(entries.back().inode.id)).value().name, after);
  }
  EXPECT_EQ(listed, files);
}

TEST(Manifest, AnIndexLongerThanTheFirstReadIsReadWhole) {
  InodeT symlink = sample_inode(5, FileKind::symlink);
  symlink.symlink_target.assign(max_path_bytes, 't');
  const auto name = [](uint64_t number) { return sample_name(number) + std::string(240, 'n'); };
  const std::string bytes = build_manifest([&](ManifestBuilder& builder) {
    for (uint64_t i = 0; i < 3000; ++i) must(builder.add(EntryPosition::top, name(i), symlink));
  });
  const ManifestIndex index = must(index_of(bytes));
  ASSERT_GT(index.footer.index_bytes, 16 * kib);
  EXPECT_TRUE(must(testing::manifest_over(index, bytes).find(EntryPosition::top, name(2999))));
}

TEST(Manifest, AFileTakesAboutThirtyBytesWithUnrelatedNeighbours) {
  constexpr uint64_t files = 10'000;
  Random random(2);
  const std::string bytes = build_manifest([&](ManifestBuilder& builder) {
    for (uint64_t number = 0; number < files; ++number) {
      InodeT file = sample_inode((uint64_t{1} << 54) + number * 7919 % files);
      file.allocated_bytes = file.length = random.below(200'000);
      file.atime_ns = static_cast<int64_t>((uint64_t{1} << 60) + random.below(600'000'000'000));
      file.ctime_ns = file.mtime_ns = file.atime_ns + static_cast<int64_t>(random.below(9'000'000));
      file.layout = Layout(mix64(raw(file.id)), mib, ChainTableId::standard, 48, 16);
      must(builder.add(EntryPosition::top, sample_name(number), file));
    }
  });
  EXPECT_LT(bytes.size() / files, 30 + sample_name(0).size());
}

TEST(Manifest, EntriesOutOfOrderAreRefused) {
  build_manifest([](ManifestBuilder& builder) {
    must(builder.add(EntryPosition{1}, "b", sample_inode(5)));
    EXPECT_TRUE(fails_with(builder.add(EntryPosition{1}, "b", sample_inode(6)), EINVAL));
    EXPECT_TRUE(fails_with(builder.add(EntryPosition::top, "c", sample_inode(6)), EINVAL));
  });
}

TEST(Manifest, ANewerFormatOrAnotherSealsManifestIsRefusedByName) {
  std::string bytes = sample_manifest();
  EXPECT_TRUE(fails_with(index_of(bytes, SealId{78}), EBADMSG, "seal 77"));
  bytes[bytes.size() - sizeof(ManifestFooter) + offsetof(ManifestFooter, format)] = 3;
  EXPECT_TRUE(fails_with(index_of(bytes), EPROTONOSUPPORT, "format 3"));
}

TEST(Manifest, EveryFlippedOrMissingByteIsNoticed) {
  const std::string whole = sample_manifest();
  for (size_t at = 0; at < whole.size(); ++at) {
    EXPECT_FALSE(index_of(whole.substr(0, at)));
    std::string bytes = whole;
    bytes[at] ^= 0x10;
    const Result<ManifestIndex> index = index_of(bytes);
    EXPECT_FALSE(index && std::ranges::all_of(index->pages,
                                              [&](const ManifestIndex::Page& page) {
                                                return page.matches(Buffer::copy_of(
                                                    bytes.substr(page.offset, page.size)));
                                              }))
        << at;
  }
}

TEST(Manifest, MutationsThatPassTheChecksumsAreParsedSafely) {
  const std::string whole = sample_manifest(40);
  ASSERT_TRUE(testing::exercise_manifest(whole));
  Random random(3);
  int refused = 0;
  constexpr int rounds = 4000;
  for (int round = 0; round < rounds; ++round) {
    std::string bytes = whole;
    for (uint64_t left = 1 + random.below(4); left > 0; --left) {
      const size_t at = random.below(bytes.size());
      bytes[at] = static_cast<char>(random.below(3) == 0 ? 0xff : random.next());
    }
    refused += testing::exercise_manifest(bytes) ? 0 : 1;
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, rounds);
}

}  // namespace
}  // namespace spate::wire
