// Brings syncing successors up to date, for each chain in which this disk is the predecessor of
// one.
//
// The two inventories are compared a page at a time, and each chunk that differs is sent whole, in
// its turn among that chunk's changes. Live changes reach the successor by themselves, so once the
// last page is done it has everything. A new version of the chain starts the comparison again.
#pragma once

#include <functional>
#include <map>
#include <memory>

#include "chain/pacer.h"
#include "chain/rules.h"
#include "io/clock.h"

namespace spate::chain {

class Resyncer {
 public:
  // The callbacks that these take may run inside the call.
  struct Ports {
    io::Scheduler& scheduler;
    // As inventory_page() gives it, and as the successor does.
    std::function<Result<wire::InventoryReplyT>(const wire::ChunkKey& from)> own_inventory;
    std::function<void(NodeId, const wire::InventoryRequestT&, Callback<wire::InventoryReplyT>)>
        ask;
    std::function<void(const wire::ChunkKey&, Resync, Callback<>)> submit;
  };

  Resyncer(Ports ports, DiskId disk, uint64_t bytes_per_s)
      : ports_(std::move(ports)), disk_(disk), pacer_(bytes_per_s) {}

  void on_routing(const cluster::Routing& routing);

  std::vector<wire::ResyncReport> reports() const;
  uint64_t sent_bytes() const { return sent_bytes_; }

 private:
  class Job;

  Ports ports_;
  const DiskId disk_;
  Pacer pacer_;
  uint64_t sent_bytes_ = 0;
  std::map<ChainId, std::shared_ptr<Job>> jobs_;
};

}  // namespace spate::chain
