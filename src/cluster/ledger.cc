#include "cluster/ledger.h"

#include <algorithm>
#include <cmath>

#include "cluster/chain_update.h"

namespace spate::cluster {
namespace {

using enum wire::ReplicaState;

// A small chain's sync is all waiting for heartbeats, so six of them count as one.
constexpr uint64_t small_chain_bytes = 16 * mib;
constexpr uint32_t large_sync_cost = 6;

constexpr size_t max_moves_at_once = 512;
constexpr double tight_fraction = 0.9;

uint32_t sync_cost(const Chain& chain) {
  return chain.bytes < small_chain_bytes ? 1 : large_sync_cost;
}

// Disks that share a file system report capacities that wobble. So one within 5% of the median
// counts as the median, and one 15% away as itself, with no step between for a wobble to cross.
double steady_weight(double capacity, double median) {
  const double difference = capacity / median - 1;
  return 1 + difference * std::clamp((std::abs(difference) - 0.05) / 0.1, 0.0, 1.0);
}

}  // namespace

void Ledger::Account::add(const Chain& chain) {
  chains.push_back(&chain);
  ++table_chains.at(raw(chain.record.chain_table));
  bytes += static_cast<double>(chain.bytes);
}

void Ledger::Account::remove(const Chain& chain) {
  std::erase(chains, &chain);
  --table_chains.at(raw(chain.record.chain_table));
  bytes -= static_cast<double>(chain.bytes);
}

Ledger::Ledger(const State& state) : state_(state) {
  open_accounts();
  for (const auto& [id, chain] : state.chains) {
    for (const wire::ChainMember& member : chain.record.members) {
      if (member.state() == leaving || member.disk() == chain.record.outgoing) continue;
      Account& account = accounts_.at(member.disk());
      account.add(chain);
      if (member.state() == syncing) enter_sync(chain, account);
    }
  }
  weigh_usable();
}

void Ledger::open_accounts() {
  std::map<std::string_view, uint32_t> racks;
  std::set<uint32_t> usable_racks;
  for (const auto& [id, node] : state_.nodes) {
    const std::string& name = node.record.rack;
    const uint32_t rack = name.empty() ? raw(id) : racks.emplace(name, raw(id)).first->second;
    for (const auto& record : node.record.disks) {
      accounts_[record->id] = {
          .id = record->id, .disk = &state_.disks.at(record->id), .rack = rack};
    }
  }
  for (const auto& [id, account] : accounts_) {
    if (!state_.is_usable(*account.disk) || account.disk->report.capacity_bytes == 0) continue;
    usable_.push_back(&account);
    usable_racks.insert(account.rack);
  }
  usable_racks_ = usable_racks.size();
}

void Ledger::weigh_usable() {
  if (usable_.empty()) return;
  const auto capacity = [](const Account* account) {
    return static_cast<double>(account->disk->report.capacity_bytes);
  };
  Accounts by_capacity = usable_;
  const auto median = by_capacity.begin() + std::ssize(by_capacity) / 2;
  std::ranges::nth_element(by_capacity, median, {}, capacity);
  double total_weight = 0;
  for (const Account* account : usable_) {
    const double weight = std::max(steady_weight(capacity(account), capacity(*median)), 1e-9);
    accounts_.at(account->id).weight = weight;
    total_weight += weight;
    mean_bytes_ += account->bytes;
    for (size_t i = 0; i < table_id_limit; ++i) mean_chains_[i] += account->table_chains[i];
  }
  mean_bytes_ /= total_weight;
  for (double& mean : mean_chains_) mean /= total_weight;
}

void Ledger::enter_sync(const Chain& chain, Account& target) {
  target.incoming_bytes += chain.bytes_missing_from(*target.disk);
  target.sync_cost += sync_cost(chain);
  accounts_.at(sync_source(chain.record).disk()).sync_cost += sync_cost(chain);
}

Accounts Ledger::staying(const Chain& chain, DiskId outgoing) const {
  Accounts accounts;
  for (const wire::ChainMember& member : chain.record.members) {
    if (is_in_sync(member) && member.disk() != outgoing)
      accounts.push_back(&account(member.disk()));
  }
  return accounts;
}

std::map<NodeId, uint32_t> Ledger::partners(const Account& account) {
  std::map<NodeId, uint32_t> counts;
  for (const Chain* chain : account.chains) {
    for (const wire::ChainMember& member : chain->record.members) ++counts[member.node()];
  }
  return counts;
}

bool Ledger::is_movable(const Chain& chain) const {
  const auto is_alive = [this](const auto& member) { return account(member.disk()).disk->alive; };
  return state_.is_settled(chain) && !moved_.contains(chain.record.id) &&
         std::ranges::all_of(chain.record.members, is_alive);
}

bool Ledger::is_tight(const Account& target, const Chain& chain) {
  const wire::DiskReportT& report = target.disk->report;
  const double bytes = static_cast<double>(report.used_bytes) +
                       static_cast<double>(target.incoming_bytes) +
                       static_cast<double>(chain.bytes);
  return target.disk->full || bytes > tight_fraction * static_cast<double>(report.capacity_bytes);
}

bool Ledger::has_turn(const Account& account, const Chain& chain) const {
  const uint32_t syncs = state_.is_settled(chain) ? max_syncs_per_disk - 1 : max_syncs_per_disk;
  return account.sync_cost + sync_cost(chain) <= syncs * large_sync_cost;
}

bool Ledger::source_has_turn(const Chain& chain) const {
  return has_turn(account(sync_source(chain.record).disk()), chain);
}

void Ledger::add_move(const Chain& chain, const Account& target, DiskId outgoing) {
  Account& to = accounts_.at(target.id);
  enter_sync(chain, to);
  if (find_member(chain.record, target.id) == nullptr) to.add(chain);
  if (outgoing != DiskId::none) accounts_.at(outgoing).remove(chain);
  moves_.push_back({.chain = chain.record.id, .target = target.id, .outgoing = outgoing});
  moved_.insert(chain.record.id);
}

bool Ledger::is_spent() const { return moves_.size() >= max_moves_at_once; }

size_t rack_clashes(const Accounts& others, const Ledger::Account& account) {
  return static_cast<size_t>(std::ranges::count(others, account.rack, &Ledger::Account::rack));
}

bool may_join(const Chain& chain, const Accounts& staying, const Ledger::Account& account) {
  const auto shares_node = [&](const auto* other) {
    return other->disk->node == account.disk->node;
  };
  return std::ranges::none_of(staying, shares_node) &&
         find_member(chain.record, account.id) == nullptr;
}

}  // namespace spate::cluster
