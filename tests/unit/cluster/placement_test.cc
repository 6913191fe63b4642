#include "cluster/placement.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/units.h"

namespace spate::cluster {
namespace {

std::vector<PlacementNode> make_nodes(const std::vector<uint32_t>& disk_counts) {
  std::vector<PlacementNode> nodes;
  for (const uint32_t count : disk_counts) {
    PlacementNode& node = nodes.emplace_back();
    node.id = static_cast<NodeId>(nodes.size());
    for (uint32_t i = 0; i < count; ++i) node.disks.push_back(DiskId{nodes.size() * 1000 + i});
  }
  return nodes;
}

struct Tally {
  explicit Tally(const std::vector<Members>& chains) {
    for (const Members& members : chains) {
      ++heads[members.front().disk()];
      ++tails[members.back().disk()];
      std::set<NodeId> nodes;
      for (const wire::ChainMember& member : members) {
        EXPECT_TRUE(nodes.insert(member.node()).second) << "two replicas share a node";
        ++load[member.disk()];
        for (const wire::ChainMember& other : members) {
          if (other.node() == member.node()) continue;
          ++shared[{member.node(), other.node()}];
          partners[member.disk()].insert(other.node());
        }
      }
    }
  }

  std::map<DiskId, int> load, heads, tails;
  std::map<std::pair<NodeId, NodeId>, int> shared;
  std::map<DiskId, std::set<NodeId>> partners;
};

struct Shape {
  uint32_t nodes, disks, replicas;
};

class EqualNodes : public ::testing::TestWithParam<Shape> {};

TEST_P(EqualNodes, ShareLoadPartnersAndPositionsEvenly) {
  const auto [node_count, disk_count, replicas] = GetParam();
  const auto nodes = make_nodes(std::vector(node_count, disk_count));
  Tally tally(place_chains(nodes, replicas));

  const double per_position = static_cast<double>(chains_per_disk) / replicas;
  const uint32_t meetings = chains_per_disk * (replicas - 1);
  for (const PlacementNode& node : nodes) {
    for (const DiskId disk : node.disks) {
      ASSERT_GE(tally.load[disk], chains_per_disk);
      ASSERT_LE(tally.load[disk], chains_per_disk + 1);
      ASSERT_NEAR(tally.heads[disk], per_position, 2);
      ASSERT_NEAR(tally.tails[disk], per_position, 2);
      ASSERT_GE(tally.partners[disk].size(), std::min(meetings, node_count - 1) * 3 / 4);
    }
    for (const PlacementNode& other : nodes) {
      if (other.id == node.id) continue;
      const int shared = tally.shared[{node.id, other.id}];
      ASSERT_NEAR(shared, static_cast<double>(meetings * disk_count) / (node_count - 1), 3);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Placement, EqualNodes,
                         ::testing::Values(Shape{1, 1, 1}, Shape{2, 3, 2}, Shape{3, 1, 3},
                                           Shape{3, 4, 3}, Shape{4, 1, 3}, Shape{5, 2, 3},
                                           Shape{7, 1, 5}, Shape{10, 4, 2}, Shape{30, 1, 3},
                                           Shape{180, 16, 3}),
                         [](const auto& test) {
                           const Shape& shape = test.param;
                           return std::to_string(shape.nodes) + "x" + std::to_string(shape.disks) +
                                  "r" + std::to_string(shape.replicas);
                         });

TEST(Placement, IsDeterministic) {
  const auto nodes = make_nodes({2, 3, 2, 4, 1});
  EXPECT_EQ(place_chains(nodes, 3), place_chains(nodes, 3));
}

TEST(Placement, UnequalNodesStillLoadDisksAlikeWhereThatIsPossible) {
  for (const auto& counts : {std::vector<uint32_t>{4, 2, 2, 2, 2}, {8, 8, 4, 4, 2, 1, 1}}) {
    const auto nodes = make_nodes(counts);
    Tally tally(place_chains(nodes, 3));
    for (const PlacementNode& node : nodes) {
      for (const DiskId disk : node.disks) EXPECT_NEAR(tally.load[disk], chains_per_disk + 1, 1);
    }
  }
}

TEST(Placement, ANodeLargerThanAllOthersHasEveryDiskUsed) {
  const auto nodes = make_nodes({16, 1, 1});
  const auto chains = place_chains(nodes, 3);
  EXPECT_EQ(chains.size(), 16 * chains_per_disk);
  Tally tally(chains);
  for (const DiskId disk : nodes[0].disks) EXPECT_EQ(tally.load[disk], chains_per_disk);
}

TEST(Placement, ALimitedNumberIsSpreadEvenlyToo) {
  const auto chains = place_chains(make_nodes({1, 1, 1, 1, 1}), 3, 16);
  EXPECT_EQ(chains.size(), 16);
  const Tally tally(chains);
  for (const auto& [disk, load] : tally.load) EXPECT_NEAR(load, 9.6, 1);
}

TEST(Placement, MembersAreInDifferentRacksEvenIfOneIsSmall) {
  auto nodes = make_nodes({1, 1, 1, 1, 1, 1, 1});
  for (size_t i = 0; i < nodes.size(); ++i) nodes[i].rack = "aaabbbc"[i];
  for (const Members& members : place_chains(nodes, 3)) {
    std::set<std::string> racks;
    for (const auto& member : members) racks.insert(nodes[raw(member.node()) - 1].rack);
    EXPECT_EQ(racks.size(), 3);
  }
}

}  // namespace
}  // namespace spate::cluster
