// How nodes and disks leave Membership: at an operator's word, or by being gone and holding
// nothing.
#include <algorithm>
#include <cerrno>

#include "cluster/membership.h"
#include "cluster/status.h"

namespace spate::cluster {

using wire::NodeAction;
using wire::NodeDuty;

Result<> Membership::change_node(const wire::NodeRequestT& request, Moment now) {
  if (request.action > NodeAction::MAX) {
    return fail(EINVAL, "there is no action {} on a node", raw(request.action));
  }
  if (state_.removed.contains(request.node)) {
    if (request.action == NodeAction::remove) return {};
    return fail(ENOENT, "node {} has been removed", raw(request.node));
  }
  const auto found = state_.nodes.find(request.node);
  if (found == state_.nodes.end()) return fail(ENOENT, "there is no node {}", raw(request.node));
  Node& node = found->second;
  if (node.record.role != wire::Role::storage) {
    return fail(EINVAL, "node {} is a meta server, not a storage node", raw(request.node));
  }

  if (request.action == NodeAction::undrain) {
    set_duty(node, NodeDuty::active, now);
    return {};
  }
  if (request.action == NodeAction::drain) {
    if (!node.is_active()) return {};
    SPATE_TRY(check_others_suffice(node));
    set_duty(node, NodeDuty::draining, now);
    return {};
  }

  assess_disks(now.steady);
  std::vector<Eviction> evictions = SPATE_TRY(plan_evictions(node, request.force, now.steady));
  const bool is_dead = std::ranges::all_of(
      node.record.disks, [this](const auto& disk) { return state_.disks.at(disk->id).failed; });
  if (node.record.duty != NodeDuty::removing && !(is_dead && request.force)) {
    SPATE_TRY(check_others_suffice(node));
  }
  set_duty(node, NodeDuty::removing, now);
  for (Eviction& eviction : evictions) {
    if (eviction.fell_back) {
      news_.push_back(
          fmt::format("chain {} goes on from an older replica, by force", raw(eviction.chain.id)));
    }
    Chain& chain = state_.chains.at(eviction.chain.id);
    change_chain(chain, std::move(eviction.chain), now);
    needed_routing_ = state_.cluster.routing_version;
  }
  return {};
}

Result<> Membership::check_others_suffice(const Node& node) const {
  const auto others = static_cast<size_t>(std::ranges::count_if(
      usable_nodes(), [&](const PlacementNode& other) { return other.id != node.record.id; }));
  if (others >= state_.cluster.replicas || state_.chains_on(node) == 0) return {};
  return fail(EINVAL,
              "too few nodes would remain without node {}: {} working, for {}; add a node first",
              raw(node.record.id), others, count_of(state_.cluster.replicas, "replica"));
}

// Without `force` there are none, and this only checks that none is needed.
Result<std::vector<Eviction>> Membership::plan_evictions(const Node& node, bool force,
                                                         TimePoint now) const {
  std::vector<Eviction> evictions;
  size_t last = 0;
  size_t only = 0;
  bool loses_acknowledged = state_.cluster.min_replicas == 1;
  for (const auto& entry : state_.chains) {
    const Chain& chain = entry.second;
    if (std::ranges::count(chain.record.members, node.record.id, &wire::ChainMember::node) == 0) {
      continue;
    }
    std::optional<Eviction> eviction = evict(chain.record, node.record.id, [&](const auto& member) {
      return facts_of(chain, member, now);
    });
    if (!eviction) {
      ++only;
      continue;
    }
    last += eviction->fell_back ? 1 : 0;
    loses_acknowledged |= eviction->skipped_newer;
    if (force && eviction->chain != chain.record) evictions.push_back(*std::move(eviction));
  }
  if (only > 0) {
    return fail(ENODATA,
                "node {} holds the last in-sync replica of {}, and {} of them cannot go on even "
                "with --force: no older complete replica is up; bring a node back",
                raw(node.record.id), count_of(last + only, "chain"), only);
  }
  if (last > 0 && !force) {
    return fail(ENOTRECOVERABLE,
                "node {} holds the last in-sync replica of {}; with --force, older replicas take "
                "over, and {} writes may be lost",
                raw(node.record.id), count_of(last, "chain"),
                loses_acknowledged ? "even acknowledged" : "unacknowledged");
  }
  return evictions;
}

void Membership::set_duty(Node& node, NodeDuty duty, Moment now) {
  if (std::exchange(node.record.duty, duty) == duty) return;
  mark_changed(node, now);
  news_.push_back(fmt::format("{} is now {}", node.name(), wire::EnumNameNodeDuty(duty)));
  settling_ = true;
  next_review_ = now.steady;
}

// Requires that every chain is saved, so that no record in the store lists what is forgotten.
void Membership::forget_departed(Moment now) {
  std::vector<NodeId> departed;
  for (auto& [id, node] : state_.nodes) {
    if (node.record.role != wire::Role::storage) continue;
    if (node.liveness == Liveness::up) forget_missing_disks(node, now);
    if (state_.chains_on(node) > 0) continue;
    const auto& disks = node.record.disks;
    if (node.record.duty == NodeDuty::removing) {
      // A node that is alive first drops its copies, which it could not once it is refused.
      const auto is_dropping = [this](const auto& record) {
        const Disk& disk = state_.disks.at(record->id);
        return disk.works() && disk.has_strays;
      };
      if (std::ranges::none_of(disks, is_dropping)) departed.push_back(id);
    } else if (node.liveness == Liveness::down) {
      const auto is_superseded = [](const auto& record) {
        return record->superseded != RoutingVersion::none;
      };
      if (std::ranges::all_of(disks, is_superseded) ||
          now.steady - node.last_heard >= replace_after_ + forget_after) {
        departed.push_back(id);
      }
    }
  }
  for (const NodeId id : departed) forget_node(id, now);
}

void Membership::forget_missing_disks(Node& node, Moment now) {
  auto& records = node.record.disks;
  for (auto record = records.begin(); record != records.end();) {
    const Disk& disk = state_.disks.at((*record)->id);
    if (disk.present || !disk.failed || disk.chains > 0) {
      ++record;
      continue;
    }
    news_.push_back(fmt::format("forgot the missing disk {} of {}", (*record)->path, node.name()));
    state_.disks.erase((*record)->id);
    record = records.erase(record);
    mark_changed(node, now);
  }
}

// A node that was removed is remembered, to refuse it. Any other may join again, as a new one.
void Membership::forget_node(NodeId id, Moment now) {
  Node node = std::move(state_.nodes.extract(id).mapped());
  mark_changed(node, now);
  for (const auto& disk : node.record.disks) state_.disks.erase(disk->id);
  if (node.record.duty != NodeDuty::removing) {
    news_.push_back(fmt::format("forgot {}, which is gone and holds nothing", node.name()));
    return;
  }
  news_.push_back("removed " + node.name());
  if (state_.removed.size() >= max_nodes) {
    const auto oldest = state_.removed.extract(state_.removed.begin());
    for (const auto& disk : oldest.mapped().disks) removed_disks_.erase(disk->id);
    unsaved_nodes_.insert(oldest.key());
  }
  for (const auto& disk : node.record.disks) removed_disks_[disk->id] = id;
  node.record.duty = NodeDuty::removed;
  state_.removed[id] = std::move(node.record);
}

}  // namespace spate::cluster
