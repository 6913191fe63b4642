// Every change to one chain's members, as pure functions of its record. docs/operations.md has the
// table of transitions. None of them sets the version: the caller raises it if the record changed.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "wire/cluster_records_generated.h"

namespace spate::cluster {

// Beyond this many, the least recent offline members are forgotten.
inline constexpr size_t max_offline_members = 8;

// What the manager knows of a member's disk.
struct MemberFacts {
  // Its lease has certainly run out.
  bool failed = false;
  // It was heard from a moment ago.
  bool alive = false;
  // Alive, and back for long enough that any which lost power with it have had time to return.
  bool steady = false;
  // It acts on the chain's current version.
  bool informed = false;
  // Its node is to be emptied.
  bool draining = false;
  // Of a syncing member: it has every committed version; and, it should not go on.
  bool caught_up = false;
  bool unfit = false;
};

using FactsOf = std::function<MemberFacts(const wire::ChainMember&)>;

// The changes that follow from the facts alone, which is all but the start of a sync.
wire::ChainRecordT update_chain(wire::ChainRecordT chain, uint32_t replicas, const FactsOf& facts);

// `target` is new or offline. It takes the turn of any member that was syncing. Unless `outgoing`
// is none, that member leaves once the target serves.
wire::ChainRecordT begin_sync(wire::ChainRecordT chain, const wire::ChainMember& target,
                              DiskId outgoing);

struct Eviction {
  wire::ChainRecordT chain;
  // No member in sync was left, so the most recent former one that is alive now serves.
  bool fell_back = false;
  // And a more recent one was passed over.
  bool skipped_newer = false;
};

// Drops the node's failed members, at an operator's word. Nothing if no member could then serve.
std::optional<Eviction> evict(wire::ChainRecordT chain, NodeId node, const FactsOf& facts);

inline bool is_in_sync(const wire::ChainMember& member) {
  return member.state() == wire::ReplicaState::serving ||
         member.state() == wire::ReplicaState::leaving;
}

// Each is null if there is none.
const wire::ChainMember* find_member(const wire::ChainRecordT& chain, DiskId disk);
const wire::ChainMember* find_member(const wire::ChainRecordT& chain, wire::ReplicaState state);
// The last member in sync, which is the one that feeds a syncing member.
const wire::ChainMember& sync_source(const wire::ChainRecordT& chain);
// Whether a member that is out of sync was once complete.
bool is_former(const wire::ChainRecordT& chain, DiskId disk);

// Two replicas on one node, as in a move between its disks, count as one copy.
uint32_t count_nodes(std::span<const wire::ChainMember> members,
                     const std::function<bool(const wire::ChainMember&)>& counts);
// A chain is whole when this reaches its table's replicas.
uint32_t serving_nodes(const wire::ChainRecordT& chain);

}  // namespace spate::cluster
