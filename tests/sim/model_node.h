// A storage node for clusters too large to simulate whole. Its agent is the production code, but
// its disks are only numbers: so many bytes of each chain, copied at the default rate of a resync.
#pragma once

#include <map>

#include "chain/node_agent.h"
#include "sim/network.h"

namespace spate::sim {

using ChainBytes = std::unordered_map<ChainId, uint64_t>;

class ModelNode {
 public:
  struct Disk {
    DiskId id;
    ClusterId label{};
    // The chains that list it.
    std::vector<const wire::ChainT*> chains;
    // How far it has got with each resync of which it is the source.
    std::map<ChainVersion, uint64_t> syncs;
    TimePoint synced_until;
    uint64_t sent_bytes = 0;
  };

  ModelNode(World& world, Network& network, std::string name, size_t disk_count,
            const ChainBytes& sizes);

  // Without a word to anyone, as in a power cut.
  void fail();

  Process process;
  std::vector<Disk> disks;
  uint64_t reads = 0;

 private:
  void take_routing(cluster::RoutingPtr routing);
  void advance_syncs(Disk& disk, wire::DiskReportT& report);
  chain::DiskStatus status_of(Disk& disk);
  Result<io::Reply> answer(const io::Request& request);

  Network& network_;
  const ChainBytes& sizes_;
  cluster::RoutingPtr routing_ = std::make_shared<cluster::Routing>();
  std::unique_ptr<io::Network> caller_;
  std::unique_ptr<chain::NodeAgent> agent_;
};

}  // namespace spate::sim
