// The KV caches of a disk as they lie in its subfolder `cache`, which is made when first needed.
#pragma once

#include <memory>
#include <string>

#include "base/thread_pool.h"
#include "io/event_loop.h"
#include "kvcache/node/service.h"

namespace spate::server {

// Destroy only after the loop has stopped.
class LocalCache {
 public:
  struct Options {
    std::string disk_folder;
    bool use_io_uring = true;
    kvcache::Store::Options store;
  };

  explicit LocalCache(io::EventLoop& loop);

  // Call it on the loop, once the disk is open and before the service has a routing.
  void start(Options options);
  kvcache::Service& service() { return service_; }

 private:
  // What cannot be read is thrown away, lest it keep its space. What a newer release wrote is left
  // alone, and refused.
  Result<kvcache::Store*> open_or_replace();
  Result<kvcache::Store*> open();

  io::EventLoop& loop_;
  Options options_;
  std::string folder_;
  kvcache::Service service_;
  std::unique_ptr<io::Disk> disk_;
  std::unique_ptr<kv::Index> index_;
  std::unique_ptr<kvcache::Store> store_;
  ThreadPool opener_{"spate-opener", 1};  // Last, since it fills in the rest.
};

}  // namespace spate::server
