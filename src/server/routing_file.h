// The copy of the routing that a storage node keeps in each disk's folder, for a manager whose
// store has been restored. Nothing waits for it, and nothing fails without it.
#pragma once

#include <mutex>
#include <string>

#include "base/thread_pool.h"
#include "cluster/routing.h"

namespace spate::server {

class RoutingFile {
 public:
  explicit RoutingFile(const std::string& folder) : path_(folder + "/routing") {}

  // Null if there is none, or it cannot be read.
  cluster::RoutingPtr load() const;
  // Returns at once. Of those that come while one is being written, only the last is. Thread-safe.
  void save(cluster::RoutingPtr routing);

 private:
  void write_latest();

  const std::string path_;
  std::mutex mutex_;
  cluster::RoutingPtr unwritten_;
  bool has_failed_ = false;
  ThreadPool writer_{"spate-routing", 1};
};

}  // namespace spate::server
