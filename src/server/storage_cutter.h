// Carries the file system's cuts to the storage nodes, on a thread and connections of its own.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

#include "client/chunk_writer.h"
#include "io/cluster_key.h"
#include "io/event_loop.h"
#include "meta/cutter.h"

namespace spate::server {

class StorageCutter final : public meta::Cutter {
 public:
  StorageCutter(io::ClusterKey key, meta::GetRouting routing);
  ~StorageCutter() override;

  meta::FailedChains cut(const meta::CutsByChain& cuts) override;

  // Makes every cut, under way or to come, fail at once.
  void interrupt();

 private:
  // This process keeps its routing current by itself, so there is nothing to refresh.
  class LocalRouting final : public client::RoutingSource {
   public:
    explicit LocalRouting(meta::GetRouting get) : get_(std::move(get)) {}
    cluster::RoutingPtr routing() const override { return get_(); }
    void refresh_routing() override {}

   private:
    const meta::GetRouting get_;
  };

  std::mutex mutex_;
  std::condition_variable answered_;
  bool interrupted_ = false;

  io::EventLoop loop_;
  LocalRouting routing_;
  std::unique_ptr<io::Network> network_;
  client::ChunkWriter writer_;
};

}  // namespace spate::server
