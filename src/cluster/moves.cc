#include "cluster/moves.h"

#include <algorithm>
#include <tuple>

#include "cluster/balance.h"
#include "cluster/chain_update.h"
#include "cluster/ledger.h"

namespace spate::cluster {
namespace {

using Account = Ledger::Account;
using enum wire::ReplicaState;

// One more chain in common with a partner counts as this much of a disk's fair load.
constexpr double partner_cost = 0.02;

class Chooser {
 public:
  Chooser(const State& state, const PlanOptions& options)
      : state_(state), options_(options), ledger_(state) {}

  Plan choose() {
    for (const Chain* chain : degraded_chains()) repair(*chain);
    // Turns that come free belong to the repairs that wait for them.
    if (!waiting_) {
      for (const auto& [id, chain] : state_.chains) relocate(chain);
    }
    if (!waiting_ && options_.may_balance) balance(ledger_, options_);
    return {.moves = ledger_.take_moves(), .stuck_chains = stuck_chains_};
  }

 private:
  std::vector<const Chain*> degraded_chains() const {
    std::vector<const Chain*> degraded;
    for (const auto& [id, chain] : state_.chains) {
      if (chain.is_lost() || serving_nodes(chain.record) >= state_.replicas_of(chain)) continue;
      degraded.push_back(&chain);
    }
    std::ranges::stable_sort(degraded, {},
                             [](const Chain* chain) { return serving_nodes(chain->record); });
    return degraded;
  }

  void repair(const Chain& chain) {
    const wire::ChainRecordT& record = chain.record;
    if (!state_.disks.at(sync_source(record).disk()).alive) return;
    const Account* returned = find_returned(chain);
    if (const wire::ChainMember* member = find_member(record, syncing)) {
      // Writes should not wait for a whole copy when catching up would do.
      if (serving_nodes(record) < state_.table_of(chain).min_replicas && returned != nullptr &&
          is_former(record, returned->id) && !is_former(record, member->disk()) &&
          ledger_.has_turn(*returned, chain)) {
        ledger_.add_move(chain, *returned, DiskId::none);  // The source's turn passes on to it.
      }
      return;
    }
    if (returned != nullptr) {
      start(chain, *returned, DiskId::none);
    } else if (expected_nodes(chain) < state_.replicas_of(chain) && !replace(chain, DiskId::none)) {
      ++stuck_chains_;
    }
  }

  bool has_room(const Account& account, const Chain& chain) const {
    if (account.disk->full && options_.now < chain.shuns_full_until) return false;
    return State::has_room(*account.disk, chain, account.incoming_bytes);
  }

  // The most recent offline member that could catch up now.
  const Account* find_returned(const Chain& chain) const {
    for (const wire::ChainMember& member : chain.record.members) {
      const Account& account = ledger_.account(member.disk());
      if (member.state() != offline || !account.disk->alive || !has_room(account, chain)) continue;
      const auto has_its_node = [&](const wire::ChainMember& other) {
        return is_in_sync(other) && other.node() == member.node();
      };
      if (std::ranges::none_of(chain.record.members, has_its_node)) return &account;
    }
    return nullptr;
  }

  // The nodes that serve the chain, or are still expected back.
  uint32_t expected_nodes(const Chain& chain) const {
    return count_nodes(chain.record.members, [&](const wire::ChainMember& member) {
      const Disk& disk = state_.disks.at(member.disk());
      return is_in_sync(member) ||
             (is_former(chain.record, member.disk()) && !disk.alive && !disk.given_up);
    });
  }

  void relocate(const Chain& chain) {
    if (!ledger_.is_movable(chain)) return;
    for (const wire::ChainMember& member : chain.record.members) {
      if (state_.nodes.at(member.node()).is_active()) continue;
      if (!replace(chain, member.disk())) ++stuck_chains_;
      return;
    }
    part_racks(chain);
  }

  void part_racks(const Chain& chain) {
    const Accounts members = ledger_.staying(chain, DiskId::none);
    const Account* outgoing = nullptr;
    size_t most_clashes = 1;  // With itself.
    for (const Account* member : members) {
      const size_t clashes = rack_clashes(members, *member);
      if (clashes > most_clashes) std::tie(outgoing, most_clashes) = std::tie(member, clashes);
    }
    // With fewer racks than replicas, this many in one rack is the best that can be done.
    const size_t racks = std::max<size_t>(ledger_.usable_racks(), 1);
    if (outgoing == nullptr || most_clashes <= (members.size() + racks - 1) / racks) return;
    if (!ledger_.source_has_turn(chain)) return;
    const Account* target = choose_target(chain, outgoing->id);
    if (target != nullptr &&
        rack_clashes(ledger_.staying(chain, outgoing->id), *target) + 1 < most_clashes) {
      start(chain, *target, outgoing->id);
    }
  }

  // False if no disk will do.
  bool replace(const Chain& chain, DiskId outgoing) {
    // Before the search, which is the costly part.
    if (ledger_.is_spent() || !ledger_.source_has_turn(chain)) {
      waiting_ = true;
      return true;
    }
    const Account* target = choose_target(chain, outgoing);
    if (target != nullptr) start(chain, *target, outgoing);
    return target != nullptr;
  }

  // Room to spare comes first, then a rack of its own, then a free turn, and then the least load.
  // Only a repair may make a disk tight.
  const Account* choose_target(const Chain& chain, DiskId outgoing) const {
    const Accounts staying = ledger_.staying(chain, outgoing);
    std::map<NodeId, uint32_t> meetings;
    for (const Account* member : staying) {
      for (const auto& [node, count] : Ledger::partners(*member)) meetings[node] += count;
    }
    const Account* best = nullptr;
    std::tuple<bool, size_t, bool, double> best_cost;
    for (const Account* account : ledger_.usable()) {
      if (!may_join(chain, staying, *account)) continue;
      const bool tight = Ledger::is_tight(*account, chain);
      if (tight && (outgoing != DiskId::none || !has_room(*account, chain))) continue;
      const std::tuple cost(
          tight, rack_clashes(staying, *account), !ledger_.has_turn(*account, chain),
          load_with(*account, chain) + partner_cost * meetings[account->disk->node]);
      if (best == nullptr || cost < best_cost) std::tie(best, best_cost) = std::tie(account, cost);
    }
    return best;
  }

  // Its bytes and its chains of that table, each as a multiple of its fair share.
  double load_with(const Account& account, const Chain& chain) const {
    const double bytes = account.bytes + static_cast<double>(chain.bytes);
    const ChainTableId table = chain.record.chain_table;
    const double chains = account.chains_in(table) + 1;
    return (bytes / std::max<double>(ledger_.mean_bytes(), mib) +
            chains / std::max(ledger_.mean_chains(table), 1.0)) /
           account.weight;
  }

  void start(const Chain& chain, const Account& target, DiskId outgoing) {
    if (!ledger_.is_spent() && ledger_.source_has_turn(chain) && ledger_.has_turn(target, chain)) {
      ledger_.add_move(chain, target, outgoing);
    } else {
      waiting_ = true;
    }
  }

  const State& state_;
  const PlanOptions& options_;
  Ledger ledger_;
  bool waiting_ = false;
  uint32_t stuck_chains_ = 0;
};

}  // namespace

Plan choose_moves(const State& state, const PlanOptions& options) {
  return Chooser(state, options).choose();
}

}  // namespace spate::cluster
