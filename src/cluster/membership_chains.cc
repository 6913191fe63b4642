// How Membership reviews its chains: it gathers the facts, and applies what chain_update.h and
// moves.h decide from them.
#include <algorithm>

#include "cluster/membership.h"
#include "cluster/moves.h"
#include "cluster/status.h"

namespace spate::cluster {
namespace {

using enum wire::ReplicaState;

// A review takes time, and the routing that it changes goes to everyone, in proportion to the
// chains. So a large cluster has fewer of them. A failure does not wait for its turn.
constexpr Duration min_review_interval = 200ms;
constexpr Duration review_interval_per_chain = 100us;

// A sync to a full disk holds up the chain's writes if it is not getting anywhere.
constexpr Duration full_stall_timeout = 5s;
constexpr Duration full_retry_after = 30s;
constexpr Duration move_back_after = 10min;

}  // namespace

void Membership::review(Moment now) {
  ++reviews_;
  next_review_ = now.steady + std::max(min_review_interval,
                                       review_interval_per_chain * std::ssize(state_.chains));
  measure_chains();
  forget_departed(now);
  assess(now.steady);
  update_chains(now);
  form_chains(now);
  begin_moves(now);
  review_caches(now);
}

void Membership::assess(TimePoint now) {
  measure_tables();
  assess_disks(now);
  fit_tables();
}

void Membership::assess_disks(TimePoint now) {
  for (auto& [id, disk] : state_.disks) {
    disk.alive = disk.works() && now - disk.silent_since < doubt_after;
    disk.steady =
        disk.alive && (!disk.back_since || now - *disk.back_since >= wire::failure_timeout);
  }
  for (const auto& [id, node] : state_.nodes) {
    for (const auto& record : node.record.disks) {
      Disk& disk = state_.disks.at(record->id);
      disk.given_up = disk.failed && disk.chains > 0 && is_given_up(disk, *record, now);
    }
  }
}

bool Membership::is_given_up(const Disk& disk, const wire::DiskRecordT& record,
                             TimePoint now) const {
  if (now - disk.silent_since >= replace_after_ || record.superseded != RoutingVersion::none ||
      !state_.nodes.at(disk.node).is_active()) {
    return true;
  }
  // A node that joins where the chains had no other place was brought in to be the replacement.
  const uint32_t replicas = state_.most_replicas_in_use();
  size_t old_nodes = 0;
  bool has_newcomer = false;
  for (const auto& [id, node] : state_.nodes) {
    const auto is_usable = [this](const auto& other) {
      return state_.is_usable(state_.disks.at(other->id));
    };
    if (std::ranges::none_of(node.record.disks, is_usable)) continue;
    if (node.joined && *node.joined > disk.silent_since) {
      has_newcomer = true;
    } else if (++old_nodes >= replicas) {
      return false;
    }
  }
  return has_newcomer;
}

void Membership::measure_chains() {
  for (auto& [id, chain] : state_.chains) chain.bytes = 0;
  for (auto& [id, disk] : state_.disks) {
    disk.has_strays = false;
    for (const wire::ChainUsage& usage : disk.report.chains) {
      const auto found = state_.chains.find(usage.chain());
      if (found == state_.chains.end()) continue;
      Chain& chain = found->second;
      const wire::ChainMember* member = find_member(chain.record, id);
      if (member == nullptr) {
        disk.has_strays |= usage.used_bytes() > 0;
      } else if (is_in_sync(*member)) {
        chain.bytes = std::max(chain.bytes, usage.used_bytes());
      }
    }
  }
}

MemberFacts Membership::facts_of(const Chain& chain, const wire::ChainMember& member,
                                 TimePoint now) const {
  const Disk& disk = state_.disks.at(member.disk());
  MemberFacts facts{.failed = disk.failed,
                    .alive = disk.alive,
                    .steady = disk.steady,
                    .informed = raw(disk.known) >= raw(chain.record.version),
                    .draining = !state_.nodes.at(disk.node).is_active()};
  if (member.state() != syncing) return facts;
  facts.caught_up = chain.caught_up;
  if (serving_nodes(chain.record) >= state_.replicas_of(chain)) {
    facts.unfit = disk.full || facts.draining;
  } else if (disk.full && state_.disks.at(sync_source(chain.record).disk()).alive) {
    // A repair is worth the last of a disk's room.
    facts.unfit =
        !State::has_room(disk, chain, 0) || now - chain.last_progress >= full_stall_timeout;
  }
  return facts;
}

void Membership::update_chains(Moment now) {
  size_t demoted = 0;
  size_t repaired = 0;
  const auto has_failed = [this](const auto& member) {
    return state_.disks.at(member.disk()).failed;
  };
  for (auto& entry : state_.chains) {
    Chain& chain = entry.second;
    if (chain.is_lost()) continue;
    if (state_.is_settled(chain) && std::ranges::none_of(chain.record.members, has_failed))
      continue;
    const auto facts = [&](const auto& member) { return facts_of(chain, member, now.steady); };
    const uint32_t replicas = state_.replicas_of(chain);
    wire::ChainRecordT updated = update_chain(chain.record, replicas, facts);
    if (updated == chain.record) continue;

    const wire::ChainMember* target = find_member(chain.record, syncing);
    if (target != nullptr && facts(*target).unfit) {
      chain.shuns_full_until = now.steady + full_retry_after;
    }
    const wire::ChainMember* leaver = find_member(updated, leaving);
    if (leaver != nullptr && state_.nodes.at(leaver->node()).is_active()) {
      chain.last_left = leaver->disk();
      chain.shuns_last_left_until = now.steady + move_back_after;
    }
    const uint32_t before = std::min(serving_nodes(chain.record), replicas);
    const uint32_t after = std::min(serving_nodes(updated), replicas);
    change_chain(chain, std::move(updated), now);
    if (after != before) needed_routing_ = state_.cluster.routing_version;
    demoted += after < before ? 1 : 0;
    repaired += after > before ? 1 : 0;
  }
  if (demoted > 0) news_.push_back(count_of(demoted, "chain") + " lost a replica");
  if (repaired > 0) news_.push_back(count_of(repaired, "chain") + " regained a replica");
}

void Membership::begin_moves(Moment now) {
  const bool is_quiet = now.steady - last_arrival_ >= quiet_period;
  const Plan plan =
      choose_moves(state_, {.now = now.steady, .may_balance = is_quiet, .round = reviews_});
  if (is_quiet) settling_ = false;
  stuck_chains_ = plan.stuck_chains;
  size_t repairs = 0;
  for (const Move& move : plan.moves) {
    Chain& chain = state_.chains.at(move.chain);
    const wire::ChainMember target(move.target, state_.disks.at(move.target).node, syncing);
    change_chain(chain, begin_sync(chain.record, target, move.outgoing), now);
    repairs += move.outgoing == DiskId::none ? 1 : 0;
  }
  if (repairs > 0) news_.push_back("repairing " + count_of(repairs, "chain"));
  if (plan.moves.size() > repairs) {
    news_.push_back("moving a replica of " + count_of(plan.moves.size() - repairs, "chain"));
  }
}

// The one way in which a chain changes.
void Membership::change_chain(Chain& chain, wire::ChainRecordT record, Moment now) {
  for (const wire::ChainMember& member : chain.record.members) {
    Disk& disk = state_.disks.at(member.disk());
    --disk.chains;
    const wire::ChainMember* after = find_member(record, member.disk());
    if (after == nullptr) disk.has_strays |= disk.bytes_of(record.id) > 0;
    if (is_in_sync(member) && (after == nullptr || after->state() != member.state())) {
      withheld_.insert(member.node());
    }
  }
  for (const wire::ChainMember& member : record.members) ++state_.disks.at(member.disk()).chains;
  advance_version(now);
  record.version = ChainVersion{raw(state_.cluster.routing_version)};
  unsaved_chains_.insert(record.id);
  chain.record = std::move(record);
  chain.checked_bytes = 0;
  chain.caught_up = false;
  chain.last_progress = now.steady;
}

}  // namespace spate::cluster
