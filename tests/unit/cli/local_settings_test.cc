#include "cli/local_settings.h"

#include "cli/command.h"
#include "support/results.h"

namespace spate::cli {
namespace {

using testing::fails_with;
using testing::must;
using Settings = wire::LocalSettingsT;

const Settings saved{.nodes = 4, .replicas = 2, .capacity_bytes = 1000, .port = 7420};

TEST(LocalSettings, ANewClusterHasAsManyReplicasAsFitUpToThree) {
  EXPECT_EQ(must(settle({}, {}, false)), (Settings{.nodes = 3, .replicas = 3}));
  EXPECT_EQ(must(settle({.nodes = 2}, {}, false)).replicas, 2);
  EXPECT_EQ(must(settle({.nodes = 9}, {}, false)).replicas, 3);
  EXPECT_EQ(must(settle({.replicas = 5}, {}, false)).nodes, 5);
  EXPECT_TRUE(fails_with(settle({.nodes = 2, .replicas = 3}, {}, false), misuse, "--nodes is 2"));
}

TEST(LocalSettings, ALaterRunKeepsWhatItDoesNotName) {
  EXPECT_EQ(must(settle({}, saved, true)), saved);
  EXPECT_EQ(must(settle({.nodes = 5}, saved, true)).nodes, 5);
}

TEST(LocalSettings, ContradictionsAreRefused) {
  EXPECT_TRUE(fails_with(settle({.nodes = 3}, saved, false), EINVAL, "cannot shrink"));
  EXPECT_TRUE(fails_with(settle({.replicas = 3}, saved, false), EINVAL, "--replicas 2"));
}

TEST(LocalSettings, MetaServersMayBeAddedToARunningClusterButNotTakenAway) {
  const Settings three = must(settle({.metas = 3}, saved, true));
  EXPECT_EQ(must(settle({}, three, true)).metas, 3);
  EXPECT_TRUE(fails_with(settle({.metas = 2}, three, true), EBUSY, "--metas"));
  EXPECT_EQ(must(settle({.metas = 2}, three, false)).metas, 2);
}

TEST(LocalSettings, StorePortAndCapacityChangeOnlyWhileTheClusterIsDown) {
  EXPECT_TRUE(fails_with(settle({.store = "rocksdb:/a"}, saved, true), EBUSY, "--store"));
  EXPECT_TRUE(fails_with(settle({.port = 1}, saved, true), EBUSY, "--port"));
  EXPECT_TRUE(fails_with(settle({.capacity_bytes = 1}, saved, true), EBUSY, "--capacity"));
  EXPECT_EQ(must(settle({.port = 1}, saved, false)).port, 1);
}

TEST(LocalSettings, AClusterThatNeverStartedCanBeMadeDifferently) {
  EXPECT_EQ(must(settle({.nodes = 1}, Settings{.nodes = 3, .replicas = 3}, false)).replicas, 1);
}

}  // namespace
}  // namespace spate::cli
