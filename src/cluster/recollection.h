// Brings the manager's records up to date after its store has gone back in time, as by a restore.
//
// Chains may have lost members or moved since. On the old records, a disk that has dropped its copy
// would answer that every chunk is a hole, and the disk that has the data would be told to drop it.
// So nothing is published until the storage nodes have sent the routings that they remember, and
// each chain is taken at the latest version that anyone knows. Every replica that is in sync at
// that version must be heard, since any one of them may have carried the chain on alone. It does no
// I/O.
#pragma once

#include <map>
#include <set>

#include "cluster/records.h"
#include "cluster/routing.h"

namespace spate::cluster {

// Whether `offered` lacks a chain of `remembered`, or has it at an earlier version.
bool goes_back_on(const Routing& offered, const wire::RoutingT& remembered);

// The answer to a heartbeat that must come again with the routing that its node remembers.
std::unexpected<Error> ask_for_remembered();

class Recollection {
 public:
  explicit Recollection(Records records) : records_(std::move(records)) {}

  // ENOMSG if the node has yet to say what it remembers. EINVAL if that makes no sense.
  Result<> hear(const wire::HeartbeatRequestT& request);
  // At an operator's word, it goes on without hearing from the node.
  void excuse(NodeId node) { excused_.insert(node); }

  bool is_complete() const { return awaited().empty(); }
  // A sentence on what it is waiting for.
  std::string describe() const;
  // All of them. They are still marked as restored.
  Records records() const;

 private:
  Result<> adopt(const wire::RoutingT& routing);
  std::set<NodeId> awaited() const;

  Records records_;
  std::map<NodeId, std::string> addresses_;
  std::set<DiskId> heard_;
  std::set<NodeId> excused_;
};

}  // namespace spate::cluster
