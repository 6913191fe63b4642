#include "client/data_path.h"

#include "client/chunk_mapper.h"

namespace spate::client {

struct DataPath::Worker {
  Worker(const Options& options, const io::ClusterKey& key, io::rdma::Fabric& fabric,
         ClientId client, RoutingSource& routing)
      : network(io::make_network(loop, key, fabric)),
        reader(loop, *network, routing, unique_id(), options.deadline),
        writer(loop, *network, routing, client, options.deadline),
        mapper(loop, *network, routing, unique_id(), options.deadline),
        loader(loop, *network, routing, unique_id(), options.deadline) {}

  io::EventLoop loop{"spate-data"};
  std::unique_ptr<io::Network> network;
  ChunkReader reader;
  ChunkWriter writer;
  ChunkMapper mapper;
  SegmentLoader loader;
};

DataPath::DataPath(const Options& options, const io::ClusterKey& key, io::rdma::Fabric& fabric,
                   ClientId client, RoutingSource& routing) {
  workers_.resize(io_thread_count(options));
  for (auto& worker : workers_)
    worker = std::make_unique<Worker>(options, key, fabric, client, routing);
}

DataPath::~DataPath() { stop(); }

void DataPath::stop() {
  for (const auto& worker : workers_) worker->loop.stop();
}

TrafficByNode DataPath::traffic() {
  TrafficByNode traffic;
  for (const auto& worker : workers_) {
    std::ignore = worker->loop.run([&]() -> Result<> {
      worker->reader.add_traffic_to(traffic);
      worker->writer.add_traffic_to(traffic);
      return {};
    });
  }
  return traffic;
}

size_t DataPath::worker_of(const wire::ChunkKey& key) const {
  return (mix64(raw(key.inode())) + raw(key.index())) % workers_.size();
}

void DataPath::read(std::vector<ChunkRead> reads) {
  std::vector<std::vector<ChunkRead>> shares(workers_.size());
  for (ChunkRead& read : reads) shares[worker_of(read.key)].push_back(std::move(read));
  for (size_t i = 0; i < shares.size(); ++i) {
    if (shares[i].empty()) continue;
    Worker& worker = *workers_[i];
    worker.loop.post([&worker, share = std::move(shares[i])]() mutable {
      worker.reader.read(std::move(share));
    });
  }
}

void DataPath::write(ChunkWrite write) {
  Worker& worker = *workers_[worker_of(write.key)];
  worker.loop.post(
      [&worker, write = std::move(write)]() mutable { worker.writer.write(std::move(write)); });
}

void DataPath::map(wire::MapRequestT request, Callback<wire::MapReplyT> done) {
  Worker& worker = *workers_[worker_of({request.grant->inode, request.chain, request.first})];
  worker.loop.post([&worker, request = std::move(request), done = std::move(done)]() mutable {
    worker.mapper.map(std::move(request), std::move(done));
  });
}

void DataPath::load(const wire::LoadRequestT& request, ChainId chain, Callback<uint64_t> done) {
  Worker& worker = *workers_[worker_of({request.inode, chain, ChunkIndex::first})];
  worker.loop.post([&worker, request, chain, done = std::move(done)]() mutable {
    worker.loader.load(request, chain, std::move(done));
  });
}

}  // namespace spate::client
