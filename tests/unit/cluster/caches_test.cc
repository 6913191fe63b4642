// The catalogue of KV caches, and the disks that hold them.
#include "unit/cluster/model_cluster.h"

namespace spate::cluster {
namespace {

using spate::testing::fails_with;
using spate::testing::must;

class CacheCatalogue : public ModelCluster {
 protected:
  Result<> provide(std::string name, uint64_t capacity_bytes = 0, uint32_t replicas = 0) {
    wire::CacheRequestT request;
    request.name = std::move(name);
    request.create = true;
    request.capacity_bytes = capacity_bytes;
    request.replicas = replicas;
    SPATE_TRY(membership->change_cache(request, now));
    step();
    return {};
  }

  const wire::CacheCatalogT& catalog() const { return routing->caches(); }
};

TEST_F(CacheCatalogue, OpeningChangesOnlyWhatIsGivenAndOutlastsTheManager) {
  found(3);
  must(provide("a", gib, 2));
  const wire::CacheT made = *routing->cache("a");
  must(provide("a"));
  restart_manager();
  EXPECT_EQ(*routing->cache("a"), made);
  must(provide("a", 2 * gib));
  EXPECT_EQ(routing->cache(made.id)->capacity_bytes, 2 * gib);
  EXPECT_TRUE(fails_with(provide("a", 0, 1), EINVAL, "has 2 replicas"));
}

TEST_F(CacheCatalogue, BadSettingsAndTooManyCachesAreRefused) {
  found(3);
  EXPECT_TRUE(fails_with(provide(""), EINVAL, "name"));
  EXPECT_TRUE(fails_with(provide("a\n"), EINVAL, "a\\x0a"));
  EXPECT_TRUE(fails_with(provide("a", 1), EINVAL, "capacity"));
  EXPECT_TRUE(fails_with(provide("a", 0, 4), EINVAL, "too few storage nodes"));
  for (size_t i = 0; i < wire::max_caches; ++i) must(provide(std::to_string(i)));
  EXPECT_TRUE(fails_with(provide("a"), EDQUOT));
}

TEST_F(CacheCatalogue, ARestartMovesNoKeyAndALongSilenceDoes) {
  found(4);
  must(provide("a"));
  const RoutingVersion first = catalog().placement;
  run(1min);
  kill(0);
  run(30s);
  nodes[0].running = true;
  run(5s);
  restart_manager();
  run(1min);
  EXPECT_EQ(catalog().placement, first);

  kill(0);
  run(cache_disk_patience + 10s);
  EXPECT_EQ(catalog().disks.size(), 3U);
  EXPECT_EQ(catalog().previous_placement, first);
}

TEST_F(CacheCatalogue, APlacementSettlesOnlyWhenTheLeasesOfTheLastHaveRunOut) {
  found(3);
  must(provide("a"));
  EXPECT_TRUE(catalog().settled);
  add_node();
  for (int steps = 0; steps < 20 && catalog().disks.size() == 3; ++steps) step();
  ASSERT_EQ(catalog().disks.size(), 4U);
  run(wire::node_lease);
  EXPECT_FALSE(catalog().settled);
  run(2s);
  EXPECT_TRUE(catalog().settled);
}

}  // namespace
}  // namespace spate::cluster
