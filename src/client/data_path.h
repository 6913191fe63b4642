// The client's threads for file data, each with its own connections. A chunk always goes to the
// same thread, which keeps its writes in order. Thread-safe.
#pragma once

#include <memory>
#include <vector>

#include "client/chunk_reader.h"
#include "client/chunk_writer.h"
#include "client/options.h"
#include "client/segment_loader.h"
#include "io/network.h"

namespace spate::client {

class DataPath {
 public:
  DataPath(const Options& options, const io::ClusterKey& key, io::rdma::Fabric& fabric,
           ClientId client, RoutingSource& routing);
  ~DataPath();

  // The callbacks never run inside these calls.
  void read(std::vector<ChunkRead> reads);
  void write(ChunkWrite write);
  void map(wire::MapRequestT request, Callback<wire::MapReplyT> done);
  void load(const wire::LoadRequestT& request, ChainId chain, Callback<uint64_t> done);

  // Since the start. Not from a callback.
  TrafficByNode traffic();

  // After this no callback runs.
  void stop();

 private:
  struct Worker;
  size_t worker_of(const wire::ChunkKey& key) const;

  std::vector<std::unique_ptr<Worker>> workers_;
};

}  // namespace spate::client
