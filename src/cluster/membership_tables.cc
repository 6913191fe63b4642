// How Membership makes its chain tables, grows them with the cluster, and decides how many
// replicas each can keep.
#include <algorithm>
#include <cerrno>

#include "cluster/membership.h"
#include "cluster/status.h"

namespace spate::cluster {

Result<ChainTableId> Membership::provide_table(uint32_t replicas, Moment now) {
  if (replicas == 0 || replicas > wire::max_replicas) {
    return fail(EINVAL, "a file has 1 to {} replicas, not {}", wire::max_replicas, replicas);
  }
  const ChainTableId id = table_with(state_.cluster, replicas);
  const bool exists = state_.tables.contains(id) && !state_.tables.at(id).chains.empty();
  // A table outlasts a node's failure, but a new one is not staked on its return.
  const size_t active = state_.count_active_nodes(
      [exists](const Disk& disk) { return !disk.failed || (exists && disk.chains > 0); });
  if (active < replicas) {
    return fail(EINVAL, "too few storage nodes for {}: the cluster has {} active",
                count_of(replicas, "replica"), active);
  }
  if (exists) return id;

  if (state_.chains.empty()) return fail(EAGAIN, "the cluster's first chains have not formed yet");
  const std::vector<PlacementNode> usable = usable_nodes();
  if (usable.size() < replicas) {
    return fail(EAGAIN, "waiting to hear from {} for {}",
                count_of(replicas - usable.size(), "more storage node"),
                count_of(replicas, "replica"));
  }
  grow_table(state_.open_table(id), usable, now);
  return id;
}

void Membership::form_chains(Moment now) {
  const bool is_quiet = now.steady - last_arrival_ >= quiet_period;
  if (!is_quiet && awaited_nodes_ == 0) return;
  const std::vector<PlacementNode> usable = usable_nodes();
  if (awaited_nodes_ != 0 && usable.size() >= awaited_nodes_) {
    awaited_nodes_ = 0;
  } else if (!is_quiet) {
    return;
  }
  for (auto& [id, table] : state_.tables) grow_table(table, usable, now);
}

// Later chains are spread over all disks, not only the new ones, which get their share of the old
// chains by balancing. Then each disk has its share of both the old data and the new.
void Membership::grow_table(Table& table, std::vector<PlacementNode> usable, Moment now) {
  const size_t lacking = chains_lacking(table, usable);
  if (lacking == 0) return;

  // There may be too few chains to go round, so those with the fewest go first.
  const auto chains_on = [this](DiskId disk) { return state_.disks.at(disk).chains; };
  for (PlacementNode& node : usable) std::ranges::stable_sort(node.disks, {}, chains_on);
  std::ranges::stable_sort(usable, {}, [&](const auto& node) { return chains_on(node.disks[0]); });

  const bool are_first = state_.chains.empty();
  std::vector<Members> placed =
      place_chains(usable, table.replicas, are_first ? SIZE_MAX : lacking);
  for (Members& members : placed) {
    wire::ChainRecordT record;
    record.id = static_cast<ChainId>(state_.chains.size() + 1);
    record.chain_table = table.id;
    record.members = std::move(members);
    table.chains.push_back(record.id);
    Chain& chain = state_.chains[record.id];
    change_chain(chain, std::move(record), now);
  }
  if (are_first) needed_routing_ = state_.cluster.routing_version;
  news_.push_back(fmt::format("formed {} of {} over {}", count_of(placed.size(), "chain"),
                              count_of(table.replicas, "replica"),
                              count_of(usable.size(), "node")));
}

std::vector<PlacementNode> Membership::usable_nodes() const {
  std::vector<PlacementNode> usable;
  for (const auto& [id, node] : state_.nodes) {
    if (node.liveness != Liveness::up || !node.is_active()) continue;
    PlacementNode candidate{.id = id, .rack = node.record.rack};
    for (const auto& record : node.record.disks) {
      const Disk& disk = state_.disks.at(record->id);
      if (disk.works() && last_tick_ - disk.silent_since < doubt_after) {
        candidate.disks.push_back(record->id);
      }
    }
    if (!candidate.disks.empty()) usable.push_back(std::move(candidate));
  }
  return usable;
}

size_t Membership::nodes_needed(const Table& table) const {
  return std::max(table.replicas, state_.chains.empty() ? awaited_nodes_ : 0);
}

// A disk that takes the place of a failed one adds none, but a lost chain is made up for.
size_t Membership::chains_lacking(const Table& table,
                                  const std::vector<PlacementNode>& usable) const {
  if (usable.size() < nodes_needed(table)) return 0;
  size_t disks = 0;
  for (const PlacementNode& node : usable) disks += node.disks.size();
  size_t wanted = disks * chains_per_disk / table.replicas + table.lost_chains;
  if (table.id != ChainTableId::standard) wanted = std::min(wanted, max_extra_table_chains);
  return wanted - std::min(wanted, table.chains.size());
}

// Requires that the chains have just been measured.
void Membership::measure_tables() {
  const auto can_tell = [this](const wire::ChainMember& member) {
    return is_in_sync(member) && state_.disks.at(member.disk()).works();
  };
  for (auto& [id, table] : state_.tables) {
    table.bytes = 0;
    table.in_use = id == ChainTableId::standard;
    for (const ChainId chain_id : table.chains) {
      const Chain& chain = state_.chains.at(chain_id);
      if (chain.is_lost()) continue;
      table.bytes += chain.bytes;
      table.in_use |= chain.bytes > 0 || std::ranges::none_of(chain.record.members, can_tell);
    }
  }
}

// A table can never be deleted, since a layout may name it. So while it is empty it makes do with
// the nodes that there are.
void Membership::fit_tables() {
  const auto expected = static_cast<uint32_t>(state_.count_active_nodes(
      [](const Disk& disk) { return disk.alive || (disk.chains > 0 && !disk.given_up); }));
  const uint32_t most = std::max(expected, state_.cluster.replicas);
  for (auto& [id, table] : state_.tables) {
    table.kept_replicas = table.in_use ? table.replicas : std::min(table.replicas, most);
  }
}

}  // namespace spate::cluster
