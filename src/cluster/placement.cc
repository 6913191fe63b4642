#include "cluster/placement.h"

#include <algorithm>
#include <array>
#include <limits>
#include <tuple>
#include <unordered_map>

#include "base/check.h"
#include "wire/cluster.h"

namespace spate::cluster {
namespace {

// How many chains something is in, at each position.
using PositionCounts = std::array<uint32_t, wire::max_replicas>;

struct DiskTally {
  DiskId id{};
  size_t node = 0;
  uint32_t chains = 0;
  PositionCounts positions{};
  std::vector<uint32_t> shared_with_node;
  std::unordered_map<DiskId, uint32_t> shared_with_disk;
};

struct NodeTally {
  NodeId id{};
  size_t rack = 0;
  std::vector<DiskTally> disks;
  uint32_t chains = 0;
  uint32_t wanted = 0;  // The memberships that its disks still lack.
  PositionCounts positions{};
  std::vector<uint32_t> shared_with_node;
};

// Builds one chain at a time, each choice evening out the counts that the earlier ones left.
class Planner {
 public:
  explicit Planner(std::span<const PlacementNode> nodes) : nodes_(nodes.size()) {
    const std::vector<uint32_t> zeros(nodes.size());
    for (size_t i = 0; i < nodes.size(); ++i) {
      NodeTally& node = nodes_[i];
      node.id = nodes[i].id;
      const auto first_in_rack = std::ranges::find(nodes, nodes[i].rack, &PlacementNode::rack);
      node.rack = nodes[i].rack.empty() ? i : static_cast<size_t>(first_in_rack - nodes.begin());
      node.wanted = static_cast<uint32_t>(nodes[i].disks.size()) * chains_per_disk;
      node.shared_with_node = zeros;
      for (const DiskId id : nodes[i].disks) {
        node.disks.push_back({.id = id, .node = i, .shared_with_node = zeros});
      }
      for (DiskTally& disk : node.disks) disks_[disk.id] = &disk;
    }
  }

  void count(const Members& members) {
    std::vector<DiskTally*> known;
    for (size_t position = 0; position < members.size(); ++position) {
      DiskTally& disk = *known.emplace_back(disks_.at(members[position].disk()));
      NodeTally& node = nodes_[disk.node];
      if (disk.chains++ < chains_per_disk) --node.wanted;
      ++node.chains;
      ++disk.positions[position];
      ++node.positions[position];
    }
    for (DiskTally* disk : known) {
      for (const DiskTally* partner : known) {
        ++disk->shared_with_disk[partner->id];
        ++disk->shared_with_node[partner->node];
        ++nodes_[disk->node].shared_with_node[partner->node];
      }
    }
  }

  // Empty once every disk has its chains.
  Members next_chain(uint32_t replicas) const {
    // The neediest node goes first, or a large one would be left at the end without partners.
    const auto neediest = std::ranges::max_element(nodes_, {}, &NodeTally::wanted);
    if (neediest->wanted == 0) return {};
    std::vector<size_t> nodes{static_cast<size_t>(neediest - nodes_.begin())};
    while (nodes.size() < replicas) nodes.push_back(choose_partner(nodes));

    std::vector<const DiskTally*> disks;
    disks.reserve(replicas);
    for (const size_t node : nodes) disks.push_back(&choose_disk(nodes_[node], nodes, disks));

    Members members;
    for (const DiskTally* disk : choose_order(disks)) {
      members.emplace_back(disk->id, nodes_[disk->node].id, wire::ReplicaState::serving);
    }
    return members;
  }

 private:
  // A node in another rack if there is one; then one that still wants chains; and of those, the
  // one that for its size has the fewest chains, both in all and in common with `chosen`.
  size_t choose_partner(const std::vector<size_t>& chosen) const {
    size_t best = 0;
    std::tuple best_cost(SIZE_MAX, true, 0.0);
    for (size_t i = 0; i < nodes_.size(); ++i) {
      const NodeTally& node = nodes_[i];
      uint32_t count = node.chains;
      size_t rack_clashes = 0;
      bool taken = false;
      for (const size_t other : chosen) {
        count += 2 * nodes_[other].shared_with_node[i];
        rack_clashes += nodes_[other].rack == node.rack ? 1 : 0;
        taken |= other == i;
      }
      const std::tuple cost(rack_clashes, node.wanted == 0,
                            count / static_cast<double>(node.disks.size()));
      if (taken || cost >= best_cost) continue;
      best = i;
      best_cost = cost;
    }
    return best;
  }

  // The least loaded disk; of those, the one that has met these partners least.
  static const DiskTally& choose_disk(const NodeTally& node, const std::vector<size_t>& nodes,
                                      const std::vector<const DiskTally*>& chosen) {
    const uint32_t fewest = std::ranges::min_element(node.disks, {}, &DiskTally::chains)->chains;
    const DiskTally* best = nullptr;
    uint32_t best_meetings = 0;
    for (const DiskTally& disk : node.disks) {
      if (disk.chains > fewest) continue;
      uint32_t meetings = 0;
      for (const size_t other : nodes) meetings += disk.shared_with_node[other];
      for (const DiskTally* other : chosen) {
        const auto found = other->shared_with_disk.find(disk.id);
        if (found != other->shared_with_disk.end()) meetings += found->second;
      }
      if (best != nullptr && meetings >= best_meetings) continue;
      best = &disk;
      best_meetings = meetings;
    }
    SPATE_CHECK(best != nullptr);
    return *best;
  }

  // The order that puts each disk and node where it has stood least often.
  std::vector<const DiskTally*> choose_order(std::vector<const DiskTally*> disks) const {
    std::ranges::sort(disks, {}, &DiskTally::node);
    std::vector<const DiskTally*> best;
    uint32_t best_cost = std::numeric_limits<uint32_t>::max();
    do {
      uint32_t cost = 0;
      for (size_t i = 0; i < disks.size(); ++i) {
        cost += disks[i]->positions[i] + nodes_[disks[i]->node].positions[i];
      }
      if (cost < best_cost) std::tie(best, best_cost) = std::tie(disks, cost);
    } while (std::ranges::next_permutation(disks, {}, &DiskTally::node).found);
    return best;
  }

  std::vector<NodeTally> nodes_;
  std::unordered_map<DiskId, DiskTally*> disks_;
};

}  // namespace

std::vector<Members> place_chains(std::span<const PlacementNode> nodes, uint32_t replicas,
                                  size_t limit) {
  SPATE_CHECK(replicas >= 1 && replicas <= wire::max_replicas && nodes.size() >= replicas);
  Planner planner(nodes);
  // This ends, because each chain gives the neediest node a membership that it lacked.
  std::vector<Members> chains;
  while (chains.size() < limit) {
    Members members = planner.next_chain(replicas);
    if (members.empty()) break;
    planner.count(members);
    chains.push_back(std::move(members));
  }
  return chains;
}

}  // namespace spate::cluster
