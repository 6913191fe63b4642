// Serves reads from a BlockCache, and fills it from the storage nodes, each block once however many
// wait for it. Whatever goes wrong with the folder is only a miss. It belongs to one Scheduler.
#pragma once

#include <map>

#include "base/thread_pool.h"
#include "client/block_cache.h"
#include "client/data_path.h"
#include "wire/peers.h"

namespace spate::client {

// A ChunkRead that lies within one block.
struct BlockRead {
  ChunkRead read;
  BlockName block;
};

class LocalBlocks {
 public:
  LocalBlocks(io::Scheduler& scheduler, DataPath& origin, std::unique_ptr<BlockCache> cache,
              wire::PeerCountersT& counters)
      : scheduler_(scheduler), origin_(origin), cache_(std::move(cache)), counters_(counters) {}

  // Fills the read's memory if the folder has the block, and says whether it had. The read's own
  // callback is left to `done`.
  void look_up(BlockRead wanted, std::move_only_function<void(BlockRead, bool)> done);
  // These two complete the read. The first keeps its block.
  void fetch(BlockRead wanted);
  void pass_on(ChunkRead read);

 private:
  using LookUps = std::list<std::pair<BlockRead, std::move_only_function<void(BlockRead, bool)>>>;

  void on_fetched(const BlockName& block, const Buffer& bytes, const Result<size_t>& count);
  void answer(const BlockName& block, const Result<Buffer>& bytes);
  void note_fault(const Error& error, TimePoint& rest_until);
  bool is_resting(TimePoint until) const { return scheduler_.now() < until; }

  io::Scheduler& scheduler_;
  DataPath& origin_;
  const std::unique_ptr<BlockCache> cache_;
  wire::PeerCountersT& counters_;
  // Callbacks wait in these three, so that none outlives this object on another's thread.
  LookUps look_ups_;
  std::list<ChunkRead> passed_on_;
  std::map<BlockName, std::vector<ChunkRead>> fetches_;
  size_t fetching_bytes_ = 0;
  // A folder that is full can still be read.
  TimePoint no_reads_until_;
  TimePoint no_writes_until_;
  ThreadPool disk_threads_{"spate-cache-io", 8};
};

}  // namespace spate::client
