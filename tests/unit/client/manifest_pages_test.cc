#include "client/manifest_pages.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "support/manifests.h"
#include "support/results.h"
#include "support/scratch_folder.h"

namespace spate::client {
namespace {

using testing::fails_with;
using testing::must;

class ManifestPagesTest : public ::testing::Test {
 protected:
  static constexpr uint64_t files = 60'000;

  std::unique_ptr<ManifestPages> open(ManifestMemory& bound, const std::string& sharing_folder) {
    return std::make_unique<ManifestPages>(
        testing::sample_seal, bytes.size(),
        [this](uint64_t offset, size_t size) -> Result<Buffer> {
          ++reads;
          if (is_down) return fail(ETIMEDOUT, "down");
          return testing::reading(bytes)(offset, size);
        },
        bound, sharing_folder);
  }

  // How many reads it takes to list all the files.
  int reads_to_list(ManifestPages& pages) {
    const wire::Manifest& manifest = *must(pages.manifest());
    reads = 0;
    EXPECT_EQ(must(manifest.list(wire::EntryPosition{1}, "", files)).size(), files);
    return reads;
  }

  std::vector<std::string> links() const {
    std::vector<std::string> names;
    for (const auto& link : std::filesystem::directory_iterator(folder)) {
      names.push_back(link.path().filename());
    }
    return names;
  }

  std::string bytes = testing::sample_manifest(files);
  int reads = 0;
  bool is_down = false;
  ManifestMemory memory;
  testing::ScratchFolder scratch;
  const std::string folder = scratch / "shared";
};

TEST_F(ManifestPagesTest, APageIsFetchedOnDemandAndOnce) {
  const auto pages = open(memory, "");
  must(must(pages->manifest())->find(wire::EntryPosition{1}, testing::sample_name(files - 1)));
  EXPECT_EQ(reads, 2);
  EXPECT_GT(reads_to_list(*pages), 1);
  EXPECT_EQ(reads_to_list(*pages), 0);
}

TEST_F(ManifestPagesTest, AManifestLargerThanTheBoundIsFetchedAgainAndNotShared) {
  ManifestMemory small(2 * wire::manifest_page_bytes);
  const auto pages = open(small, folder);
  reads_to_list(*pages);
  EXPECT_GT(reads_to_list(*pages), 1);
  EXPECT_TRUE(links().empty());
}

TEST_F(ManifestPagesTest, ADroppedManifestGivesItsMemoryBack) {
  ManifestMemory for_one(bytes.size() * 3 / 2);
  for (int round = 0; round < 3; ++round) {
    const auto pages = open(for_one, folder);
    reads_to_list(*pages);
    EXPECT_EQ(links().size(), 1);
  }
}

TEST_F(ManifestPagesTest, ADamagedPageIsRefused) {
  bytes[100] ^= 1;
  const auto pages = open(memory, folder);
  EXPECT_TRUE(fails_with(must(pages->manifest())->find(testing::sample_top), EBADMSG, "checksum"));
}

TEST_F(ManifestPagesTest, AfterAFailedReadNoOtherIsTried) {
  is_down = true;
  const auto pages = open(memory, "");
  EXPECT_TRUE(fails_with(pages->manifest(), ETIMEDOUT));
  EXPECT_TRUE(fails_with(pages->manifest(), ETIMEDOUT));
  EXPECT_EQ(reads, 1);
}

TEST_F(ManifestPagesTest, SharedPagesOutliveWhoeverFetchedThem) {
  auto first = open(memory, folder);
  EXPECT_GT(reads_to_list(*first), 0);
  auto second = open(memory, folder);
  EXPECT_EQ(reads_to_list(*second), 0);
  first.reset();
  EXPECT_EQ(reads_to_list(*open(memory, folder)), 0);
  second.reset();
  EXPECT_TRUE(links().empty());
}

TEST_F(ManifestPagesTest, ASharedPageThatIsWrongIsFetchedAgain) {
  const auto first = open(memory, folder);
  reads_to_list(*first);
  const FileDescriptor shared = must(open_file(folder + "/" + links().at(0), O_WRONLY));
  must(write_fully(shared.get(), "wrong", "the shared memory"));
  EXPECT_EQ(reads_to_list(*open(memory, folder)), 1);
}

TEST_F(ManifestPagesTest, SharedMemoryThatCannotBeWrittenGivesWayToPrivate) {
  const auto pages = open(memory, folder);
  must(pages->manifest());
  const FileDescriptor shared = must(open_file(folder + "/" + links().at(0), O_RDWR));
  ASSERT_EQ(fcntl(shared.get(), F_ADD_SEALS, F_SEAL_FUTURE_WRITE), 0);
  EXPECT_GT(reads_to_list(*pages), 0);
  EXPECT_EQ(reads_to_list(*pages), 0);
}

TEST_F(ManifestPagesTest, AFolderThatOthersMayEnterIsNotUsed) {
  std::filesystem::create_directory(folder);
  std::filesystem::permissions(folder, std::filesystem::perms::all);
  const auto pages = open(memory, folder);
  EXPECT_GT(reads_to_list(*pages), 0);
  EXPECT_TRUE(links().empty());
}

TEST_F(ManifestPagesTest, AKilledProcessSharesUntilThenAndLeavesOnlyALink) {
  const pid_t child = fork();
  if (child == 0) {
    const auto pages = open(memory, folder);
    reads_to_list(*pages);
    raise(SIGSTOP);
    _exit(0);
  }
  ASSERT_EQ(waitpid(child, nullptr, WUNTRACED), child);
  EXPECT_EQ(reads_to_list(*open(memory, folder)), 0);
  kill(child, SIGKILL);
  ASSERT_EQ(waitpid(child, nullptr, 0), child);

  EXPECT_EQ(links().size(), 1);
  const auto other = must(SharedMemory::attach(folder, "other", 10));
  EXPECT_EQ(links(), std::vector<std::string>{"other.0"});
}

TEST_F(ManifestPagesTest, ALinkToAnyOtherFileIsNotFollowed) {
  must(make_folders(folder));
  must(replace_file(scratch / "file", "0123456789"));
  std::filesystem::create_symlink(scratch / "file", folder + "/name.0");
  const auto shared = must(SharedMemory::attach(folder, "name", 10));
  EXPECT_TRUE(shared->is_zero_at(0));
  must(shared->write(0, "x"));
  EXPECT_EQ(must(read_small_file(scratch / "file", 10)), "0123456789");
}

}  // namespace
}  // namespace spate::client
