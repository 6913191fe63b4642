#include "cluster/chain_update.h"

#include <algorithm>
#include <tuple>

#include "base/check.h"
#include "base/units.h"

namespace spate::cluster {
namespace {

using wire::ChainMember;
using wire::ChainRecordT;
using enum wire::ReplicaState;

void erase_former(ChainRecordT& chain, DiskId disk) {
  std::erase_if(chain.former, [disk](const auto& former) { return former.disk() == disk; });
}

void make_serving(ChainRecordT& chain, ChainMember& member) {
  member.mutate_state(serving);
  erase_former(chain, member.disk());
}

void make_offline(ChainRecordT& chain, ChainMember& member) {
  if (is_in_sync(member)) {
    chain.former.emplace(chain.former.begin(), member.disk(), ChainVersion{raw(chain.version) + 1});
  }
  member.mutate_state(offline);
}

// Stable, so those in sync keep their order, and one that has just caught up comes after them.
void arrange(ChainRecordT& chain) {
  std::ranges::stable_sort(chain.members, {}, [&chain](const ChainMember& member) -> ptrdiff_t {
    if (is_in_sync(member)) return -2;
    if (member.state() == syncing) return -1;
    return std::ranges::find(chain.former, member.disk(), &wire::FormerMember::disk) -
           chain.former.begin();
  });
  while (std::cmp_greater(std::ranges::count(chain.members, offline, &ChainMember::state),
                          max_offline_members)) {
    chain.members.pop_back();
  }
  if (chain.former.size() > 2 * max_offline_members) chain.former.resize(2 * max_offline_members);
}

void end_sync(ChainRecordT& chain, const FactsOf& facts) {
  const auto member = std::ranges::find(chain.members, syncing, &ChainMember::state);
  if (member == chain.members.end()) return;
  const MemberFacts known = facts(*member);
  if (known.caught_up && known.alive) {
    make_serving(chain, *member);
  } else if (known.unfit && !is_former(chain, member->disk())) {
    chain.members.erase(member);  // So that it gives back the room.
  } else if (known.unfit || known.failed) {
    make_offline(chain, *member);
  }
}

// Without a witness the silence may be the manager's, or everyone's. So the last member in sync
// stays, and so do all of them in a power cut.
void demote_failed(ChainRecordT& chain, const FactsOf& facts) {
  const auto is_witness = [&](const ChainMember& member) {
    return is_in_sync(member) && facts(member).steady;
  };
  if (std::ranges::none_of(chain.members, is_witness)) return;
  for (ChainMember& member : chain.members) {
    if (is_in_sync(member) && facts(member).failed) make_offline(chain, member);
  }
}

void recall_leaving(ChainRecordT& chain) {
  for (ChainMember& member : chain.members) {
    if (member.state() == leaving) make_serving(chain, member);
  }
}

// The first of two on one node; else the outgoing member; else one that is draining; else the last.
// Requires that too many serve.
ChainMember& choose_leaver(ChainRecordT& chain, const FactsOf& facts) {
  const auto rank = [&](const ChainMember& member) {
    const auto is_beside = [&](const ChainMember& other) {
      return &other > &member && other.state() == serving && other.node() == member.node();
    };
    return std::tuple(member.state() == serving, std::ranges::any_of(chain.members, is_beside),
                      member.disk() == chain.outgoing, facts(member).draining, &member);
  };
  return *std::ranges::max_element(chain.members, {}, rank);
}

// For a whole chain. Nothing is let go while it is in doubt whether those that stay are alive.
void shed_surplus(ChainRecordT& chain, uint32_t replicas, const FactsOf& facts) {
  const auto is_in_doubt = [&](const ChainMember& member) {
    return member.state() == serving && !facts(member).alive;
  };
  if (std::ranges::any_of(chain.members, is_in_doubt)) return;
  chain.former.clear();
  std::erase_if(chain.members, [&](const ChainMember& member) {
    return member.state() == offline || (member.state() == leaving && facts(member).informed);
  });
  if (std::ranges::count(chain.members, serving, &ChainMember::state) > replicas) {
    choose_leaver(chain, facts).mutate_state(leaving);
  }
}

}  // namespace

ChainRecordT update_chain(ChainRecordT chain, uint32_t replicas, const FactsOf& facts) {
  end_sync(chain, facts);
  demote_failed(chain, facts);
  if (serving_nodes(chain) < replicas) recall_leaving(chain);
  if (serving_nodes(chain) >= replicas) shed_surplus(chain, replicas, facts);
  if (find_member(chain, syncing) == nullptr &&
      std::ranges::count(chain.members, serving, &ChainMember::state) <= replicas) {
    chain.outgoing = DiskId::none;
  }
  arrange(chain);
  return chain;
}

ChainRecordT begin_sync(ChainRecordT chain, const ChainMember& target, DiskId outgoing) {
  const ChainMember* present = find_member(chain, target.disk());
  SPATE_CHECK(present == nullptr || present->state() == offline);
  if (present == nullptr) erase_former(chain, target.disk());
  std::erase_if(chain.members, [&](const auto& member) { return member.disk() == target.disk(); });
  for (ChainMember& member : chain.members) {
    if (member.state() == syncing) make_offline(chain, member);
  }
  chain.members.emplace_back(target.disk(), target.node(), syncing);
  chain.outgoing = outgoing;
  arrange(chain);
  return chain;
}

std::optional<Eviction> evict(ChainRecordT chain, NodeId node, const FactsOf& facts) {
  const auto is_evicted = [&](const ChainMember& member) {
    return member.node() == node && facts(member).failed;
  };
  Eviction eviction;
  eviction.fell_back = std::ranges::none_of(
      chain.members, [&](const auto& member) { return is_in_sync(member) && !is_evicted(member); });
  if (eviction.fell_back) {
    const auto best = std::ranges::find_if(chain.former, [&](const wire::FormerMember& former) {
      const ChainMember* member = find_member(chain, former.disk());
      return member != nullptr && facts(*member).alive;
    });
    if (best == chain.former.end()) return std::nullopt;
    eviction.skipped_newer = best->until() < chain.former.front().until();
    make_serving(chain, *std::ranges::find(chain.members, best->disk(), &ChainMember::disk));
  }
  // They stay among the former members, so that a later fall back knows what it passes over.
  for (ChainMember& member : chain.members) {
    if (is_evicted(member)) make_offline(chain, member);
  }
  if (std::erase_if(chain.members, is_evicted) > 0) recall_leaving(chain);
  arrange(chain);
  eviction.chain = std::move(chain);
  return eviction;
}

const ChainMember* find_member(const ChainRecordT& chain, DiskId disk) {
  const auto found = std::ranges::find(chain.members, disk, &ChainMember::disk);
  return found == chain.members.end() ? nullptr : &*found;
}

const ChainMember* find_member(const ChainRecordT& chain, wire::ReplicaState state) {
  const auto found = std::ranges::find(chain.members, state, &ChainMember::state);
  return found == chain.members.end() ? nullptr : &*found;
}

const ChainMember& sync_source(const ChainRecordT& chain) {
  const auto found = std::find_if(chain.members.rbegin(), chain.members.rend(), is_in_sync);
  SPATE_CHECK(found != chain.members.rend());
  return *found;
}

bool is_former(const ChainRecordT& chain, DiskId disk) {
  return std::ranges::find(chain.former, disk, &wire::FormerMember::disk) != chain.former.end();
}

uint32_t count_nodes(std::span<const ChainMember> members,
                     const std::function<bool(const ChainMember&)>& counts) {
  uint32_t nodes = 0;
  for (size_t i = 0; i < members.size(); ++i) {
    bool is_first = counts(members[i]);
    for (size_t j = 0; is_first && j < i; ++j) {
      is_first = members[j].node() != members[i].node() || !counts(members[j]);
    }
    nodes += is_first ? 1 : 0;
  }
  return nodes;
}

uint32_t serving_nodes(const ChainRecordT& chain) {
  return count_nodes(chain.members, [](const auto& member) { return member.state() == serving; });
}

}  // namespace spate::cluster
