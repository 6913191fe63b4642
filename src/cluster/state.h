// All that the manager knows: its records, and what it has heard since it started. Membership
// changes it; the choice of moves and the status only read it. The maps are ordered so that the
// same events always give the same decisions.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/units.h"
#include "cluster/table.h"
#include "wire/cluster_records_generated.h"

namespace spate::cluster {

struct Disk {
  // Heard from, and not known to have stopped since.
  bool works() const { return heard && !failed && present && report.fault.empty(); }
  uint64_t free_bytes() const;
  uint64_t bytes_of(ChainId chain) const;

  NodeId node{};
  // Those that list it, in any state.
  uint32_t chains = 0;

  wire::DiskReportT report;
  bool present = false;  // In its node's latest heartbeat.
  bool full = false;

  // The last heartbeat that reported it without a fault; until one is `heard`, the manager's start.
  TimePoint silent_since;
  bool heard = false;
  // The highest routing that such a heartbeat has named.
  RoutingVersion known{};
  // Silent for wire::failure_timeout, so that its lease is over.
  bool failed = false;
  // Set once it has returned from a failure.
  std::optional<TimePoint> back_since;

  // As of the last review. The first two are those of MemberFacts.
  bool alive = false;
  bool steady = false;
  bool given_up = false;    // Failed, and no longer waited for.
  bool has_strays = false;  // It holds chunks of a chain that does not list it.
};

// An `unheard` node is known from the store alone. It is routed to, but not counted on.
enum class Liveness { unheard, up, down };

struct Node {
  // A process that claims the disks of a node that is alive.
  struct Rival {
    std::string address;
    uint32_t pid = 0;
    TimePoint since;
  };

  bool is_active() const { return record.duty == wire::NodeDuty::active; }
  // "node 2 at HOST:PORT".
  std::string name() const;

  wire::NodeRecordT record;
  Liveness liveness = Liveness::unheard;
  TimePoint last_heard;
  RoutingVersion known{};
  std::vector<wire::CounterT> counters;
  std::optional<wire::TransportReportT> transport;
  // Set if it registered with this manager.
  std::optional<TimePoint> joined;
  std::optional<Rival> rival;
};

struct Chain {
  // An operator has given up its last replica. It keeps only its place in its table.
  bool is_lost() const { return record.members.empty(); }
  // What the disk must still take in to hold the whole chain.
  uint64_t bytes_missing_from(const Disk& disk) const;

  wire::ChainRecordT record;
  // The most that a member in sync reports.
  uint64_t bytes = 0;

  // Of the sync at the current version.
  uint64_t checked_bytes = 0;
  bool caught_up = false;
  TimePoint last_progress;
  // After a sync has stalled on a full disk, no full disk is tried until then.
  TimePoint shuns_full_until;

  // Balancing does not take the chain back to the disk that it last left, until then.
  DiskId last_left{};
  TimePoint shuns_last_left_until;
};

struct State {
  // Makes it, without chains, if it is new.
  Table& open_table(ChainTableId id);
  const Table& table_of(const Chain& chain) const { return tables.at(chain.record.chain_table); }
  // The replicas that the chain is healed to.
  uint32_t replicas_of(const Chain& chain) const { return table_of(chain).kept_replicas; }
  // The most that a table in use has.
  uint32_t most_replicas_in_use() const;
  // Those that are not draining, and have a disk that `counts`.
  size_t count_active_nodes(const std::function<bool(const Disk&)>& counts) const;
  // The chains that list one of its disks.
  uint32_t chains_on(const Node& node) const;
  // Whether the disk may be given chains.
  bool is_usable(const Disk& disk) const { return disk.alive && nodes.at(disk.node).is_active(); }
  // Whether the chain has its replicas, all serving, and no other member.
  bool is_settled(const Chain& chain) const;
  // Whether new files should keep off the chain: it has no room, or cannot acknowledge a write.
  bool is_closed(const Chain& chain) const;
  // Whether the disk can take what it lacks of the chain, beside `incoming_bytes` of others.
  static bool has_room(const Disk& disk, const Chain& chain, uint64_t incoming_bytes);

  wire::ClusterRecordT cluster;
  // The meta server that this manager runs in.
  NodeId manager{};
  std::map<NodeId, Node> nodes;
  std::map<DiskId, Disk> disks;
  std::map<ChainId, Chain> chains;
  // The standard one, and those that have chains.
  std::map<ChainTableId, Table> tables;
  std::map<NodeId, wire::NodeRecordT> removed;
  wire::CacheCatalogT caches;
};

}  // namespace spate::cluster
