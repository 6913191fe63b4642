// A storage node's side of membership: it sends heartbeats, and hands the routing and the leases
// that come back to the disks. It belongs to one Scheduler, and starts as soon as it is made.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "chain/disk_status.h"
#include "cluster/meta_servers.h"
#include "cluster/routing.h"
#include "io/clock.h"
#include "io/rpc.h"

namespace spate::chain {

struct TransportStatus {
  wire::TransportReportT report;
  std::map<std::string, uint64_t> counters;
};

class NodeAgent {
 public:
  // These are called on the agent's Scheduler.
  struct Disk {
    // A recent DiskService::status(), with the report's `cluster` and `path` filled in.
    std::function<DiskStatus()> status;
    // Writes the cluster on the label of a disk that has none.
    std::function<Result<>(ClusterId)> join;
    // Gets its arguments to DiskService::renew(), in the order given.
    std::function<void(cluster::RoutingPtr, TimePoint lease_end)> renew;
  };

  struct Options {
    std::vector<std::string> meta_addresses;
    std::string address;
    uint32_t pid = 0;
    std::string rack;
    // Called at most once, if the manager turns the node away before it has joined, or removes it.
    // The agent stops.
    std::function<void(Error)> on_refused;
    // The last routing that the node acted on before it started. May be null.
    cluster::RoutingPtr remembered;
    // May be null.
    std::function<TransportStatus()> transport;
  };

  NodeAgent(io::Scheduler& scheduler, io::Network& network, Options options,
            std::vector<Disk> disks);

  wire::HeartbeatRequestT make_heartbeat() const;

 private:
  void send_heartbeat();
  Result<> apply(const wire::HeartbeatRequestT& request, TimePoint sent,
                 wire::HeartbeatReplyT reply);

  io::Scheduler& scheduler_;
  io::Network& network_;
  const Options options_;
  const std::vector<Disk> disks_;
  cluster::RoutingPtr routing_ = std::make_shared<cluster::Routing>();
  // As `routing_`, once there is one.
  cluster::RoutingPtr remembered_;
  bool sends_remembered_ = false;
  cluster::MetaServers servers_;
  std::optional<bool> in_touch_;
};

}  // namespace spate::chain
