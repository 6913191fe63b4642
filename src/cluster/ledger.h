// The load that each disk will have once the moves under way, and those chosen so far, have ended.
// It goes by the sizes of chains, not by what disks hold now, so that neither a half-made copy nor
// one that is still being dropped misleads it.
#pragma once

#include <array>
#include <map>
#include <set>
#include <vector>

#include "cluster/moves.h"

namespace spate::cluster {

class Ledger {
 public:
  // By the id of a table.
  using TableCounts = std::array<double, table_id_limit>;

  struct Account {
    double chains_in(ChainTableId table) const { return table_chains.at(raw(table)); }
    void add(const Chain& chain);
    void remove(const Chain& chain);

    DiskId id{};
    const Disk* disk = nullptr;
    // Equal for disks of one rack. A node without a rack is one of its own.
    uint32_t rack = 0;
    // Its capacity, as a multiple of the median.
    double weight = 0;
    std::vector<const Chain*> chains;
    TableCounts table_chains{};
    double bytes = 0;
    uint64_t incoming_bytes = 0;
    // Of the syncs that it feeds or receives.
    uint32_t sync_cost = 0;
  };

  explicit Ledger(const State& state);

  const State& state() const { return state_; }
  const Account& account(DiskId disk) const { return accounts_.at(disk); }
  // Of the disks that may be given chains, in order of id.
  const std::vector<const Account*>& usable() const { return usable_; }
  size_t usable_racks() const { return usable_racks_; }
  // Over those, for each unit of weight.
  double mean_bytes() const { return mean_bytes_; }
  double mean_chains(ChainTableId table) const { return mean_chains_.at(raw(table)); }

  // The members in sync, but for `outgoing`.
  std::vector<const Account*> staying(const Chain& chain, DiskId outgoing) const;
  // How many of the account's chains have a member on each node.
  static std::map<NodeId, uint32_t> partners(const Account& account);

  // Whether the chain is settled, on disks that are alive, and has no move yet.
  bool is_movable(const Chain& chain) const;
  // Whether the target would be close to full with the chain.
  static bool is_tight(const Account& target, const Chain& chain);
  // Whether the disk can take part in one more sync. Repairs have a turn that moves cannot use.
  bool has_turn(const Account& account, const Chain& chain) const;
  bool source_has_turn(const Chain& chain) const;

  void add_move(const Chain& chain, const Account& target, DiskId outgoing);
  // Whether enough has been chosen for one change of the routing.
  bool is_spent() const;
  std::vector<Move> take_moves() { return std::move(moves_); }

 private:
  void open_accounts();
  void weigh_usable();
  void enter_sync(const Chain& chain, Account& target);

  const State& state_;
  std::map<DiskId, Account> accounts_;
  std::vector<const Account*> usable_;
  size_t usable_racks_ = 0;
  double mean_bytes_ = 0;
  TableCounts mean_chains_{};
  std::vector<Move> moves_;
  std::set<ChainId> moved_;
};

using Accounts = std::vector<const Ledger::Account*>;

// How many of `others` share the rack of `account`.
size_t rack_clashes(const Accounts& others, const Ledger::Account& account);
// Whether the account's disk could join the chain beside `staying`.
bool may_join(const Chain& chain, const Accounts& staying, const Ledger::Account& account);

}  // namespace spate::cluster
