#include "cli/mounted_paths.h"

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <filesystem>

#include "cli/places.h"
#include "support/results.h"
#include "support/scratch_folder.h"

namespace spate::cli {
namespace {

using testing::fails_with;
using testing::must;

constexpr std::string_view mountinfo =
    "22 1 254:0 / / rw,relatime shared:1 - ext4 /dev/vda rw\n"
    "40 22 0:51 / /mnt/a\\040-\\040b\\134 rw,nosuid shared:7 master:2 - fuse.spate h:1,h:2 rw\n"
    "41 22 0:51 /data/new\\012line /srv/bound ro - fuse.spate h:1,h:2 rw\n"
    "42 22 0:52 / /mnt/other rw - fuse.spately h:3 rw\n";

std::string path_of(const std::optional<MountedPath>& found) {
  return found ? found->path : "none";
}

TEST(MountedPaths, ReadsOnlyOurMountsAndUndoesEscapes) {
  const std::vector<VisibleMount> mounts = parse_visible_mounts(mountinfo);
  ASSERT_EQ(mounts.size(), 2);
  EXPECT_EQ(mounts[0].point, "/mnt/a - b\\");
  EXPECT_EQ(mounts[0].cluster, "h:1,h:2");
  EXPECT_FALSE(mounts[0].read_only);
  EXPECT_EQ(mounts[1].root, "/data/new\nline");
  EXPECT_TRUE(mounts[1].read_only);
}

TEST(MountedPaths, MatchesWholeNamesOnTheSameDevice) {
  const std::vector<VisibleMount> mounts = parse_visible_mounts(mountinfo);
  const dev_t device = makedev(0, 51);
  EXPECT_EQ(path_of(match_mount(mounts, "/mnt/a - b\\", device)), "/");
  EXPECT_EQ(path_of(match_mount(mounts, "/mnt/a - b\\/x", device)), "/x");
  EXPECT_EQ(path_of(match_mount(mounts, "/srv/bound/x", device)), "/data/new\nline/x");
  EXPECT_EQ(path_of(match_mount(mounts, "/srv/boundless", device)), "none");
  EXPECT_EQ(path_of(match_mount(mounts, "/srv/bound/x", makedev(0, 60))), "none");
}

TEST(MountedPaths, FindsAReadOnlyMountBelowAPath) {
  const std::vector<VisibleMount> mounts = parse_visible_mounts(
      "40 22 0:51 /data /mnt rw - fuse.spate h:1 rw\n"
      "41 40 0:52 / /mnt/sets/kept rw - fuse.spate h:1 ro,user_id=0\n");
  const auto holds = [&](std::string path) {
    return holds_read_only_mount(mounts, {mounts[0], std::move(path)});
  };
  EXPECT_TRUE(holds("/data"));
  EXPECT_TRUE(holds("/data/sets"));
  EXPECT_FALSE(holds("/data/set"));
  EXPECT_FALSE(holds("/data/sets/other"));
}

TEST(MountedPaths, FollowsSymlinksIntoAndOutOfAMount) {
  const testing::ScratchFolder scratch;
  std::filesystem::create_directories(scratch / "mount/folder");
  std::filesystem::create_symlink("mount/folder", scratch / "in");
  std::filesystem::create_symlink("..", scratch / "mount/out");
  struct stat status{};
  ASSERT_EQ(stat(scratch.path().c_str(), &status), 0);
  const std::vector<VisibleMount> mounts{
      {status.st_dev, "/", std::filesystem::canonical(scratch / "mount"), "h:1"}};

  EXPECT_EQ(path_of(find_mounted_path(mounts, scratch / "in", true)), "/folder");
  EXPECT_EQ(path_of(find_mounted_path(mounts, scratch / "in", false)), "none");
  EXPECT_EQ(path_of(find_mounted_path(mounts, scratch / "in/new", false)), "/folder/new");
  EXPECT_EQ(path_of(find_mounted_path(mounts, scratch / "mount/out", false)), "/out");
  EXPECT_EQ(path_of(find_mounted_path(mounts, scratch / "mount/out", true)), "none");
}

TEST(RemotePaths, AreTakenByteForByte) {
  const ClusterPath plain = *must(parse_cluster_path({}, "spate:///a%20b\n\xff?#", true));
  EXPECT_EQ(plain.cluster, "");
  EXPECT_EQ(plain.path, "/a%20b\n\xff?#");
  const ClusterPath root = *must(parse_cluster_path({}, "spate://[::1]:7000", true));
  EXPECT_EQ(root.cluster, "[::1]:7000");
  EXPECT_EQ(root.path, "/");
}

TEST(RemotePaths, WithTwoSlashesAndNoPortAreAMisuse) {
  EXPECT_TRUE(fails_with(parse_cluster_path({}, "spate://dir/file", true), misuse, "spate:///"));
}

TEST(RemotePaths, HaveALastNameThatIsNeverTheAddress) {
  EXPECT_EQ(last_name("spate://h:1"), "");
  EXPECT_EQ(last_name("spate:///"), "");
  EXPECT_EQ(last_name("spate://h:1/a/b//"), "b");
  EXPECT_EQ(last_name("a/."), ".");
}

}  // namespace
}  // namespace spate::cli
