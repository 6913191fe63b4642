// A storage node's handler for the cache procedures: it decodes each request, and takes it to the
// thread of the disk that it names.
#pragma once

#include <unordered_map>

#include "kvcache/node/service.h"

namespace spate::kvcache {

class Requests {
 public:
  struct Disk {
    Service* service;
    // Runs a task on the service's Scheduler, at once if already there.
    std::function<void(Task)> dispatch;
  };

  explicit Requests(std::unordered_map<DiskId, Disk> disks) : disks_(std::move(disks)) {}

  static bool serves(wire::Method method);
  // Thread-safe. Requires a method that it serves.
  void handle(const io::Request& request, Callback<io::Reply> done) const;

 private:
  template <class Message, class Serve>
  void on_disk(const io::Request& request, Callback<io::Reply> done, Serve serve) const;

  std::unordered_map<DiskId, Disk> disks_;
};

}  // namespace spate::kvcache
