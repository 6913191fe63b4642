// A storage node's handler: it decodes each request and takes it to the thread of the disk that it
// names. A batch of reads is split by disk, and its results gathered into one reply.
#pragma once

#include <functional>
#include <unordered_map>

#include "chain/disk_service.h"

namespace spate::chain {

class NodeService {
 public:
  struct Disk {
    DiskService* service;
    // Runs a task on the service's Scheduler, at once if already there.
    std::function<void(Task)> dispatch;
  };

  explicit NodeService(std::unordered_map<DiskId, Disk> disks) : disks_(std::move(disks)) {}

  // Thread-safe.
  void handle(io::Request request, Callback<io::Reply> done) const;

 private:
  Result<const Disk*> find_disk(DiskId id) const;
  void read(const io::Request& request, Callback<io::Reply> done) const;
  template <class Message, class Serve>
  void on_disk(const io::Request& request, Callback<io::Reply> done, Serve serve) const;

  std::unordered_map<DiskId, Disk> disks_;
};

}  // namespace spate::chain
