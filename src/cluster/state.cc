#include "cluster/state.h"

#include <fmt/core.h>

#include <algorithm>

#include "cluster/chain_update.h"

namespace spate::cluster {
namespace {

uint64_t excess(uint64_t value, uint64_t limit) { return value - std::min(value, limit); }

}  // namespace

uint64_t Disk::free_bytes() const { return excess(report.capacity_bytes, report.used_bytes); }

uint64_t Disk::bytes_of(ChainId chain) const {
  const auto found = std::ranges::find(report.chains, chain, &wire::ChainUsage::chain);
  return found == report.chains.end() ? 0 : found->used_bytes();
}

std::string Node::name() const {
  return fmt::format("{} {} at {}", record.role == wire::Role::meta ? "meta server" : "node",
                     raw(record.id), record.address);
}

uint64_t Chain::bytes_missing_from(const Disk& disk) const {
  return excess(bytes, disk.bytes_of(record.id));
}

Table& State::open_table(ChainTableId id) {
  const auto found = tables.find(id);
  return found != tables.end() ? found->second : tables[id] = make_table(cluster, id);
}

uint32_t State::most_replicas_in_use() const {
  uint32_t most = 0;
  for (const auto& [id, table] : tables) most = std::max(most, table.in_use ? table.replicas : 0);
  return most;
}

size_t State::count_active_nodes(const std::function<bool(const Disk&)>& counts) const {
  const auto is_counted = [&](const auto& record) { return counts(disks.at(record->id)); };
  return static_cast<size_t>(std::ranges::count_if(nodes, [&](const auto& entry) {
    return entry.second.is_active() && std::ranges::any_of(entry.second.record.disks, is_counted);
  }));
}

uint32_t State::chains_on(const Node& node) const {
  uint32_t count = 0;
  for (const auto& disk : node.record.disks) count += disks.at(disk->id).chains;
  return count;
}

bool State::is_settled(const Chain& chain) const {
  const uint32_t replicas = replicas_of(chain);
  return chain.record.members.size() == replicas && serving_nodes(chain.record) == replicas;
}

bool State::is_closed(const Chain& chain) const {
  const auto is_full = [this](const wire::ChainMember& member) {
    return member.state() != wire::ReplicaState::offline && disks.at(member.disk()).full;
  };
  const auto takes_writes = [this](const wire::ChainMember& member) {
    return is_in_sync(member) && !disks.at(member.disk()).failed;
  };
  return std::ranges::any_of(chain.record.members, is_full) ||
         count_nodes(chain.record.members, takes_writes) < table_of(chain).min_replicas;
}

bool State::has_room(const Disk& disk, const Chain& chain, uint64_t incoming_bytes) {
  // Equal replicas differ a little in size. That must not keep a full disk from returning, since
  // only a resync tells it what has been deleted.
  const uint64_t slack_bytes = is_former(chain.record, disk.report.id) ? mib : 0;
  return excess(chain.bytes_missing_from(disk), slack_bytes) <=
         excess(disk.free_bytes(), incoming_bytes);
}

}  // namespace spate::cluster
