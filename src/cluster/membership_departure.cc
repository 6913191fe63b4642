// How nodes and disks leave Membership: at an operator's word, or by being gone and holding
// nothing.
#include <algorithm>
#include <cerrno>

#include "cluster/membership.h"
#include "cluster/status.h"

namespace spate::cluster {

using wire::NodeAction;
using wire::NodeDuty;

namespace {

// In chains whose last replica in sync is evicted.
struct EvictionCost {
  size_t fallen_back = 0;
  bool loses_acknowledged = false;
  size_t lost = 0;
  // Of the lost, those that a node which is down could still save.
  size_t lost_with_older_copy = 0;
};

Result<> check_consent(const wire::NodeRequestT& request, const EvictionCost& cost) {
  const std::string stake =
      fmt::format("node {} holds the last in-sync replica of {}", raw(request.node),
                  count_of(cost.fallen_back + cost.lost, "chain"));
  if (cost.lost_with_older_copy > 0 && request.action != NodeAction::abandon) {
    return fail(ENODATA,
                "{}, and {} of them cannot go on even with --force: no older complete replica is "
                "up; bring a node back, or give their data up with 'spate node abandon'",
                stake, cost.lost_with_older_copy);
  }
  if (request.force || cost.fallen_back + cost.lost == 0) return {};
  std::string price;
  if (cost.lost > 0) price = "all data on " + count_of(cost.lost, "chain") + " is lost for good";
  if (cost.fallen_back > 0) {
    price += fmt::format("{}older replicas take over, and {} writes may be lost",
                         price.empty() ? "" : "; on the rest, ",
                         cost.loses_acknowledged ? "even acknowledged" : "unacknowledged");
  }
  return fail(ENOTRECOVERABLE, "{}; with --force, {}", stake, price);
}

}  // namespace

Result<> Membership::change_node(const wire::NodeRequestT& request, Moment now) {
  if (request.action > NodeAction::MAX) {
    return fail(EINVAL, "there is no action {} on a node", raw(request.action));
  }
  if (request.action == NodeAction::excuse) return {};  // Nobody is being waited for.
  if (state_.removed.contains(request.node)) {
    if (request.action == NodeAction::remove) return {};
    return fail(ENOENT, "node {} has been removed", raw(request.node));
  }
  const auto found = state_.nodes.find(request.node);
  if (found == state_.nodes.end()) return fail(ENOENT, "there is no node {}", raw(request.node));
  Node& node = found->second;
  if (node.record.role != wire::Role::storage) {
    if (request.action != NodeAction::remove || node.liveness != Liveness::down) {
      return fail(EINVAL, "node {} is a meta server, which can only be removed, once it is down",
                  raw(request.node));
    }
    forget_node(request.node, now);
    return {};
  }

  if (request.action == NodeAction::undrain) {
    set_duty(node, NodeDuty::active, now);
    return {};
  }
  measure_chains();
  assess(now.steady);
  if (request.action == NodeAction::remove) return remove_node(node, request, now);
  if (request.action == NodeAction::abandon) return abandon_disks(node, request, now);
  if (!node.is_active()) return {};
  SPATE_TRY(check_others_suffice(node));
  set_duty(node, NodeDuty::draining, now);
  return {};
}

Result<> Membership::remove_node(Node& node, const wire::NodeRequestT& request, Moment now) {
  std::vector<Eviction> evictions = SPATE_TRY(plan_evictions(node, request, now.steady));
  const bool is_dead = std::ranges::all_of(
      node.record.disks, [this](const auto& disk) { return state_.disks.at(disk->id).failed; });
  if (node.record.duty != NodeDuty::removing && !(is_dead && request.force)) {
    SPATE_TRY(check_others_suffice(node));
  }
  set_duty(node, NodeDuty::removing, now);
  if (request.force) carry_out(std::move(evictions), now);
  return {};
}

Result<> Membership::abandon_disks(const Node& node, const wire::NodeRequestT& request,
                                   Moment now) {
  for (const auto& record : node.record.disks) {
    const Disk& disk = state_.disks.at(record->id);
    if (disk.alive || disk.failed) continue;
    return fail(EAGAIN, "waiting to see whether disk {} of {} has failed", record->path,
                node.name());
  }
  carry_out(SPATE_TRY(plan_evictions(node, request, now.steady)), now);
  return {};
}

Result<> Membership::check_others_suffice(const Node& node) const {
  const auto others = static_cast<size_t>(std::ranges::count_if(
      usable_nodes(), [&](const PlacementNode& other) { return other.id != node.record.id; }));
  const uint32_t replicas = state_.most_replicas_in_use();
  if (others >= replicas || state_.chains_on(node) == 0) return {};
  return fail(EINVAL,
              "too few nodes would remain without node {}: {} working, for {}; add a node first{}",
              raw(node.record.id), others, count_of(replicas, "replica"),
              others >= state_.cluster.replicas ? ", or delete the files that have so many" : "");
}

// Each chain as it would be without the node's failed disks. Fails if that costs more than the
// request allows.
Result<std::vector<Eviction>> Membership::plan_evictions(const Node& node,
                                                         const wire::NodeRequestT& request,
                                                         TimePoint now) const {
  const NodeId id = node.record.id;
  std::vector<Eviction> evictions;
  EvictionCost cost;
  for (const auto& entry : state_.chains) {
    const Chain& chain = entry.second;
    if (std::ranges::count(chain.record.members, id, &wire::ChainMember::node) == 0) continue;
    std::optional<Eviction> eviction =
        evict(chain.record, id, [&](const auto& member) { return facts_of(chain, member, now); });
    if (!eviction) {
      const auto is_older_copy = [&](const wire::ChainMember& member) {
        return member.node() != id && is_former(chain.record, member.disk());
      };
      ++cost.lost;
      cost.lost_with_older_copy += std::ranges::any_of(chain.record.members, is_older_copy) ? 1 : 0;
      eviction = {.chain = {.id = chain.record.id, .chain_table = chain.record.chain_table}};
    } else if (eviction->fell_back) {
      ++cost.fallen_back;
      cost.loses_acknowledged |=
          eviction->skipped_newer || state_.table_of(chain).min_replicas == 1;
    }
    if (eviction->chain != chain.record) evictions.push_back(*std::move(eviction));
  }
  SPATE_TRY(check_consent(request, cost));
  return evictions;
}

void Membership::carry_out(std::vector<Eviction> evictions, Moment now) {
  for (Eviction& eviction : evictions) {
    const ChainId id = eviction.chain.id;
    Chain& chain = state_.chains.at(id);
    change_chain(chain, std::move(eviction.chain), now);
    needed_routing_ = state_.cluster.routing_version;
    if (chain.is_lost()) {
      ++state_.tables.at(chain.record.chain_table).lost_chains;
      news_.push_back(fmt::format("chain {} is given up as lost, by force", raw(id)));
    } else if (eviction.fell_back) {
      news_.push_back(fmt::format("chain {} goes on from an older replica, by force", raw(id)));
    }
  }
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
      const bool is_storage = node.record.role == wire::Role::storage;
      if ((is_storage && std::ranges::all_of(disks, is_superseded)) ||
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
