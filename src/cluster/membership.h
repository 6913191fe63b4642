// Who is in the cluster, who is alive, and which chains they form. A state machine without I/O:
// heartbeats and the time go in; records to save, and then a routing to publish, come out.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "cluster/placement.h"
#include "cluster/records.h"
#include "wire/cluster.h"

namespace spate::cluster {

inline constexpr uint32_t default_replicas = 3;

// These keep a node's record within the store's limit on a value, and the routing within one
// message even if every disk joined alone.
inline constexpr size_t max_nodes = 1024;
inline constexpr size_t max_disks = 4096;
inline constexpr size_t max_disks_per_node = 128;

// The silence after which a node is down.
inline constexpr Duration down_after = 6 * wire::heartbeat_interval;
// The silence after which another process may take over a node's disks.
inline constexpr Duration takeover_after = 3 * wire::heartbeat_interval;
// Chains form when no node has arrived for this long, so that a batch of nodes is spread evenly.
inline constexpr Duration quiet_period = 2s;

struct Moment {
  TimePoint steady;
  WallTime wall;
};

class Membership {
 public:
  struct Options {
    // The first chains wait for this many storage nodes. Zero means no expectation.
    uint32_t expected_nodes = 0;
    // Of the meta server that runs the manager.
    std::string address;
    uint32_t pid = 0;
    // How long a failed disk is waited for before its chains are copied elsewhere.
    Duration replace_after = 5min;
  };

  // `records` are as load_records() gives them, with the cluster's id and replicas filled in.
  Membership(Records records, const Options& options, Moment now);

  // Fails with EXDEV for a disk of another cluster; EINVAL for a report that makes no sense, or
  // from a second live process with a node's disks; and EAGAIN while it is not yet clear whether
  // the sender is that or a restart. The node must not learn its id before it is saved.
  Result<NodeId> heartbeat(wire::HeartbeatRequestT request, Moment now);
  // Call it several times in each heartbeat interval.
  void tick(Moment now);

  // What must be durable before routing() is published. It accumulates until mark_saved().
  std::optional<Records> unsaved() const;
  void mark_saved();
  bool is_saved(NodeId id) const { return !unsaved_nodes_.contains(id); }
  // Sentences for the log, about what has happened since the last call.
  std::vector<std::string> take_news() { return std::exchange(news_, {}); }

  // Requires that nothing is unsaved.
  wire::RoutingT routing() const;
  // `meta_counters` are those of the meta server that runs the manager.
  wire::StatusReplyT status(const std::vector<wire::CounterT>& meta_counters) const;

 private:
  // An `unheard` node is known from the store alone. It is routed to, but not counted on.
  enum class Liveness { unheard, up, down };

  // A process that claims the disks of a node that is alive.
  struct Rival {
    std::string address;
    uint32_t pid = 0;
    TimePoint since;
  };

  struct Node {
    wire::NodeRecordT record;
    Liveness liveness = Liveness::unheard;
    TimePoint last_heard;
    wire::HeartbeatRequestT report;
    std::optional<Rival> rival;

    // Null if the last heartbeat did not mention the disk.
    const wire::DiskReportT* reported(DiskId disk) const;
  };

  struct Disk {
    NodeId node{};
    uint32_t chains = 0;
  };

  Node& add_node(wire::Role role);
  // Null for a node that is new.
  Result<Node*> identify(const wire::HeartbeatRequestT& request);
  Result<> check_room(const Node* node, const wire::HeartbeatRequestT& request) const;
  static Result<> check_rivalry(Node& node, const wire::HeartbeatRequestT& request, TimePoint now);
  void update_record(Node& node, const wire::HeartbeatRequestT& request, Moment now);
  void form_chains(Moment now);
  void advance_version(Moment now);

  // The nodes that are up, with their working disks.
  std::vector<PlacementNode> usable_nodes() const;
  size_t nodes_needed() const;
  bool lacks_chains(const PlacementNode& node) const;
  void add_problems(const Node& node, std::vector<std::string>& problems) const;
  std::vector<std::string> problems() const;

  wire::ClusterRecordT cluster_;
  std::vector<Node> nodes_;                 // By id, from 1.
  std::vector<wire::ChainRecordT> chains_;  // Likewise.
  std::unordered_map<DiskId, Disk> disks_;

  uint32_t awaited_nodes_;  // Zero once they have come.
  TimePoint last_arrival_;
  TimePoint last_tick_;

  RoutingVersion saved_version_;
  std::set<NodeId> unsaved_nodes_;
  size_t saved_chains_;
  std::vector<std::string> news_;
};

}  // namespace spate::cluster
