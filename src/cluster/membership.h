// Who is in the cluster, who is alive, and which chains they form. A state machine without I/O:
// heartbeats, an operator's requests and the time go in; records to save, and then a routing to
// publish, come out.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cluster/chain_update.h"
#include "cluster/placement.h"
#include "cluster/records.h"
#include "cluster/state.h"
#include "wire/cluster.h"

namespace spate::cluster {

inline constexpr uint32_t default_replicas = 3;
inline constexpr Duration default_replace_after = 5min;

// These keep a node's record within the store's limit on a value, and the routing within one
// message even if every disk joined alone.
inline constexpr size_t max_nodes = 1024;
inline constexpr size_t max_disks = 4096;
inline constexpr size_t max_disks_per_node = 128;
inline constexpr size_t max_rack_bytes = 128;

// The silence after which a node is down.
inline constexpr Duration down_after = wire::failure_timeout;
// The silence after which nothing new is staked on a disk, and another process may take over its
// node's disks or address.
inline constexpr Duration doubt_after = 3 * wire::heartbeat_interval;
// Chains form and move when no node has arrived for this long, so that a batch is spread evenly.
inline constexpr Duration quiet_period = 2s;
// How long past `replace_after` a dead node that holds nothing stays in status, to be noticed.
inline constexpr Duration forget_after = 1h;
// The silence after which the caches' keys on a disk go to others. Until then they are misses that
// no put can mend, and afterwards the disk's entries are lost.
inline constexpr Duration cache_disk_patience = 1min;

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
    Duration replace_after = default_replace_after;
    // Whether there can be other meta servers.
    bool has_shared_store = false;
    // The address of the last manager, if it has just stopped or fallen silent.
    std::string predecessor;
  };

  // `records` are as load_records() gives them, with the cluster's id and replicas filled in.
  Membership(Records records, const Options& options, Moment now);

  // Fails with EXDEV for a disk of another cluster; EIDRM for a node that was removed; EINVAL for
  // a report that makes no sense, or from a second live process with a node's disks; and EAGAIN
  // while it is not yet clear whether the sender is that or a restart.
  Result<NodeId> heartbeat(wire::HeartbeatRequestT request, Moment now);
  // EINVAL for one that makes no sense, or from one meta server too many.
  Result<> meta_heartbeat(const wire::MetaHeartbeatRequestT& request, Moment now);
  // False while the node's own record is unsaved, or a change that demotes one of its members. A
  // save that failed may still have committed, and a reply is a lease under the routing before it.
  bool may_answer(NodeId node) const { return !withheld_.contains(node); }
  // Changes nothing if it fails.
  Result<> change_node(const wire::NodeRequestT& request, Moment now);
  // The table with this many replicas, which is formed if it is new. Fails with EINVAL for a count
  // that the cluster cannot give, and EAGAIN while that is not yet clear.
  Result<ChainTableId> provide_table(uint32_t replicas, Moment now);
  // Changes nothing if it fails.
  Result<> change_cache(const wire::CacheRequestT& request, Moment now);
  // Call it several times in each heartbeat interval.
  void tick(Moment now);

  // What must be durable before routing() is published. It accumulates until mark_saved().
  std::optional<Records> unsaved() const;
  void mark_saved();
  // For when the store has lost some of what was saved.
  void mark_all_unsaved();
  // Whether the version is later than the store knew of, and yet is not one of this manager's.
  bool is_foreign(RoutingVersion version) const;
  // Sentences for the log, about what has happened since the last call.
  std::vector<std::string> take_news() { return std::exchange(news_, {}); }

  // Requires that nothing is unsaved.
  wire::RoutingT routing() const;
  // `meta_counters` are those of the meta server that runs the manager.
  wire::StatusReplyT status(const std::vector<wire::CounterT>& meta_counters) const;

 private:
  // membership.cc: time, saving and publishing.
  Node& add_node(wire::Role role);
  void mark_down(Node& node, Moment now);
  void mark_changed(const Node& node, Moment now);
  void advance_version(Moment now);

  // membership_heartbeat.cc
  // Null if none is known at the address.
  Node* find_meta(const std::string& address);
  void enrol_self(const Options& options, Moment now);
  // Null for a node that is new.
  Result<Node*> identify(const wire::HeartbeatRequestT& request);
  Result<> check_room(const Node* node, const wire::HeartbeatRequestT& request) const;
  Result<> claim_address(const Node* node, const std::string& address, Moment now);
  void update_record(Node& node, const wire::HeartbeatRequestT& request, Moment now);
  void supersede(const Node& node, const std::string& path, Moment now);
  void renew_leases(const wire::HeartbeatRequestT& request, Moment now);
  void take_reports(Node& node, wire::HeartbeatRequestT request, Moment now);
  void note_progress(DiskId source, const wire::ResyncReport& report, TimePoint now);

  // membership_chains.cc
  void review(Moment now);
  // Brings up to date all that is "as of the last review", from the sizes of the chains.
  void assess(TimePoint now);
  void assess_disks(TimePoint now);
  bool is_given_up(const Disk& disk, const wire::DiskRecordT& record, TimePoint now) const;
  void measure_chains();
  MemberFacts facts_of(const Chain& chain, const wire::ChainMember& member, TimePoint now) const;
  void update_chains(Moment now);
  void begin_moves(Moment now);
  void change_chain(Chain& chain, wire::ChainRecordT record, Moment now);

  // membership_tables.cc
  void form_chains(Moment now);
  void grow_table(Table& table, std::vector<PlacementNode> usable, Moment now);
  // The nodes that may be given chains, with their disks that may.
  std::vector<PlacementNode> usable_nodes() const;
  size_t nodes_needed(const Table& table) const;
  size_t chains_lacking(const Table& table, const std::vector<PlacementNode>& usable) const;
  void measure_tables();
  void fit_tables();

  // membership_caches.cc
  Result<> create_cache(const wire::CacheRequestT& request, Moment now);
  std::vector<wire::CacheDisk> choose_cache_disks(TimePoint now) const;
  void review_caches(Moment now);
  void mark_caches_changed(Moment now);

  // membership_departure.cc
  Result<> remove_node(Node& node, const wire::NodeRequestT& request, Moment now);
  Result<> abandon_disks(const Node& node, const wire::NodeRequestT& request, Moment now);
  Result<> check_others_suffice(const Node& node) const;
  Result<std::vector<Eviction>> plan_evictions(const Node& node, const wire::NodeRequestT& request,
                                               TimePoint now) const;
  void carry_out(std::vector<Eviction> evictions, Moment now);
  void set_duty(Node& node, wire::NodeDuty duty, Moment now);
  void forget_departed(Moment now);
  void forget_missing_disks(Node& node, Moment now);
  void forget_node(NodeId id, Moment now);

  State state_;
  // The disks of `state_.removed`.
  std::map<DiskId, NodeId> removed_disks_;
  const Duration replace_after_;
  const bool has_shared_store_;

  uint32_t awaited_nodes_;  // Zero once they have come.
  TimePoint last_arrival_;
  TimePoint last_tick_;
  TimePoint next_review_;
  uint64_t reviews_ = 0;
  // From an arrival until balancing has been considered.
  bool settling_ = false;
  uint32_t stuck_chains_ = 0;
  // The last version that did more than move replicas of whole chains.
  RoutingVersion needed_routing_{};

  const RoutingVersion loaded_version_;
  RoutingVersion first_version_{};
  RoutingVersion saved_version_;
  bool is_rewriting_ = false;
  std::set<NodeId> unsaved_nodes_;  // Those that are gone too.
  std::set<ChainId> unsaved_chains_;
  bool unsaved_caches_ = false;
  // While the caches' placement is published and not settled.
  std::optional<TimePoint> caches_settle_at_;
  std::set<NodeId> withheld_;
  std::vector<std::string> news_;
};

}  // namespace spate::cluster
