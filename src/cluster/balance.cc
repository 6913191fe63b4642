#include "cluster/balance.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace spate::cluster {
namespace {

using Account = Ledger::Account;

// The band reaches this far to either side of the mean.
constexpr double band_fraction = 0.04;
constexpr double min_band_bytes = mib;
// While the mean is below this, the band is this wide: so little data is not worth moving.
constexpr double trivial_bytes = 16 * mib;
// In bands: the gap between two disks that starts a move, and the least that the move must close.
constexpr double trigger_bands = 2.5;
constexpr double min_gain_bands = 0.5;
// The same two for counts, in chains.
constexpr double trigger_chains = 1.5;
constexpr double min_gain_chains = 0.5;
// Having this many chains in common with the new partners halves the worth of a move.
constexpr double halving_meetings = 16;

// Each source is compared with this many of the lowest disks, and as many of the others.
constexpr size_t sampled_targets = 16;
constexpr int max_passes = 8;

// The table whose chains are counted; none to go by bytes.
using Measure = std::optional<ChainTableId>;
// Moves from above the mean to below it go first, so that nothing is moved twice. The others are
// for when racks or unequal nodes keep some disks from ever reaching the mean.
enum class Reach { across_mean, anywhere };

double band_around(double mean_bytes) {
  if (mean_bytes < trivial_bytes) return trivial_bytes;
  return std::max(band_fraction * mean_bytes, min_band_bytes);
}

class Balancer {
 public:
  Balancer(Ledger& ledger, const PlanOptions& options, Measure measure, Reach reach)
      : ledger_(ledger),
        options_(options),
        measure_(measure),
        reach_(reach),
        band_bytes_(band_around(ledger.mean_bytes())) {}

  // Whether there is anything to do, now or when a turn comes free.
  bool run() {
    for (int count = 0; count < max_passes && pass(); ++count) {
    }
    return found_;
  }

 private:
  bool by_bytes() const { return !measure_; }

  double level(const Account* account) const {
    const double load = measure_ ? account->chains_in(*measure_) : account->bytes;
    return load / account->weight;
  }

  bool is_uneven(const Account* source, const Account* target) const {
    const double mean = measure_ ? ledger_.mean_chains(*measure_) : ledger_.mean_bytes();
    if (reach_ == Reach::across_mean && (level(source) <= mean || level(target) >= mean)) {
      return false;
    }
    const double trigger = by_bytes() ? trigger_bands * band_bytes_ : trigger_chains;
    return level(source) - level(target) > trigger;
  }

  // Takes at most one chain from each disk, the highest first.
  bool pass() {
    Accounts order = ledger_.usable();
    std::ranges::stable_sort(order, {}, [this](const Account* account) { return level(account); });
    const size_t stride = std::max<size_t>(order.size() / sampled_targets, 1);
    bool moved = false;
    for (size_t high = order.size(); high-- > 0 && !ledger_.is_spent();) {
      const size_t first_sample = sampled_targets + (high + options_.round) % stride;
      const auto next = [&](size_t low) {
        if (low >= sampled_targets) return low + stride;
        return low + 1 < sampled_targets ? low + 1 : first_sample;
      };
      for (size_t low = 0; low < high; low = next(low)) {
        if (!is_uneven(order[high], order[low]) || !move_one(*order[high], *order[low])) continue;
        moved = true;
        break;
      }
    }
    return moved;
  }

  bool move_one(const Account& source, const Account& target) {
    const Chain* best = nullptr;
    double best_worth = 0;
    std::map<NodeId, uint32_t> partners;
    for (const Chain* chain : source.chains) {
      const double gain = gain_of(*chain, source, target);
      if (gain <= 0 || !may_move(*chain, source, target)) continue;
      found_ = true;
      if (!ledger_.has_turn(target, *chain)) return false;
      if (!ledger_.source_has_turn(*chain)) continue;
      if (partners.empty()) partners = Ledger::partners(target);
      double meetings = 0;
      for (const wire::ChainMember& member : chain->record.members) {
        if (member.disk() != source.id) meetings += partners[member.node()];
      }
      const double worth = gain / (1 + meetings / halving_meetings);
      if (worth > best_worth) std::tie(best, best_worth) = std::tie(chain, worth);
    }
    if (best != nullptr) ledger_.add_move(*best, target, source.id);
    return best != nullptr;
  }

  // Zero for a move that should not be made.
  double gain_of(const Chain& chain, const Account& source, const Account& target) const {
    if (measure_ && measure_ != chain.record.chain_table) return 0;
    const auto bytes = static_cast<double>(chain.bytes);
    const double gap = level(&source) - level(&target);
    const double step = (by_bytes() ? bytes : 1) * (1 / source.weight + 1 / target.weight);
    const double closed = gap - std::abs(gap - step);
    const double relief =
        strain(source, 0) - strain(source, -bytes) + (strain(target, 0) - strain(target, bytes));
    if (by_bytes()) return closed >= min_gain_bands * band_bytes_ && relief > 0 ? closed : 0;
    return closed >= min_gain_chains && relief >= 0 ? 1 / (1 + bytes / band_bytes_) : 0;
  }

  double strain(const Account& account, double added_bytes) const {
    const double distance = (account.bytes + added_bytes) / account.weight - ledger_.mean_bytes();
    const double outside = std::max(std::abs(distance) - band_bytes_, 0.0);
    return account.weight * outside * outside;
  }

  bool may_move(const Chain& chain, const Account& source, const Account& target) const {
    if (chain.last_left == target.id && options_.now < chain.shuns_last_left_until) return false;
    if (Ledger::is_tight(target, chain) || !ledger_.is_movable(chain)) return false;
    const Accounts staying = ledger_.staying(chain, source.id);
    return may_join(chain, staying, target) &&
           rack_clashes(staying, target) <= rack_clashes(staying, source);
  }

  Ledger& ledger_;
  const PlanOptions& options_;
  const Measure measure_;
  const Reach reach_;
  const double band_bytes_;
  bool found_ = false;
};

}  // namespace

void balance(Ledger& ledger, const PlanOptions& options) {
  std::vector<Measure> measures{std::nullopt};
  for (const auto& [id, table] : ledger.state().tables) measures.emplace_back(id);
  for (const Measure measure : measures) {
    for (const Reach reach : {Reach::across_mean, Reach::anywhere}) {
      if (Balancer(ledger, options, measure, reach).run()) return;
    }
  }
}

}  // namespace spate::cluster
