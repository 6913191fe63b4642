// A simulated client process: the production data path, and a routing polled from the manager.
#pragma once

#include "client/chunk_mapper.h"
#include "client/chunk_writer.h"
#include "sim/network.h"

namespace spate::sim {

class Client final : public client::RoutingSource {
 public:
  Client(World& world, Network& network, std::string name, Duration deadline);

  Process process;
  // All are null while it is down.
  std::unique_ptr<client::ChunkReader> reader;
  std::unique_ptr<client::ChunkWriter> writer;
  std::unique_ptr<client::ChunkMapper> mapper;
  // Operations of this life whose callbacks have not run.
  size_t reads_under_way = 0;
  size_t writes_under_way = 0;
  std::function<void()> on_start;

  bool is_running() const { return writer != nullptr; }
  // Each does nothing if there is nothing to do.
  void start();
  void crash();

  cluster::RoutingPtr routing() const override { return routing_; }
  void refresh_routing() override;

 private:
  void keep_polling();

  World& world_;
  Network& network_;
  const Duration deadline_;
  std::unique_ptr<io::Network> caller_;
  cluster::RoutingPtr routing_;
  bool refreshing_ = false;
};

}  // namespace spate::sim
