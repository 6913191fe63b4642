// The one path by which a chunk's state changes on disk. Changes share a record of the journal: one
// is written at a time, and whatever arrives meanwhile forms the next. A small change carries its
// blocks in that record. A large one has written them to their places, and first waits for a sync.
#pragma once

#include <optional>
#include <vector>

#include "chunk/block_map.h"
#include "chunk/chain_blocks.h"
#include "chunk/journal.h"
#include "chunk/space.h"

namespace spate::chunk {

class GroupCommit {
 public:
  struct Change {
    wire::ChunkKey key;
    ChunkState before;
    ChunkState after;
    // Its new blocks, unless they have been written.
    BlockContents carried;
    // Runs once the change is durable, and before the blocks that it drops are retired.
    Callback<> done;
  };
  // A lazy change rides with the next that is prompt, or goes by itself after a short while.
  enum class Pace { prompt, lazy };

  GroupCommit(io::Scheduler& scheduler, SharedSync& syncs, Journal& journal, Overlay& overlay,
              BlockMap& map, Space& space, std::function<void(const Error&)> on_damage);

  // Once the map is loaded.
  Result<> load();
  // Stores what load() had to work out.
  void start();

  // Whether a change that is added now may carry so many blocks.
  bool can_carry(size_t count) const;
  // Changes become durable in the order of these calls.
  void add(Change change, Pace pace);
  // Syncs the disk, and then adds the change.
  void add_after_sync(Change change);
  // How many changes are waiting for the next batch.
  size_t backlog() const { return next_.callbacks.size(); }

  uint64_t highest_sequence() const { return highest_sequence_; }
  // Durable with the next batch.
  void note_sequence(uint64_t sequence);

  std::vector<wire::ChainUsage> chain_usage() const { return chain_blocks_.usage(); }

  // Set for good once what is on the disk is in doubt. Every change then fails with it.
  const std::optional<Error>& fault() const { return fault_; }
  void stop(const Error& cause);
  // Takes any error that came from the index, and stops if it is one of damage.
  void note_index_error(const Error& error);

 private:
  struct Group {
    JournalEntry entry;
    Blocks dropped;
    std::vector<Callback<>> callbacks;
    bool prompt = false;
  };

  void write_soon();
  void write();
  void start_timer();
  void reject(Callback<> done);

  io::Scheduler& scheduler_;
  SharedSync& syncs_;
  Journal& journal_;
  Overlay& overlay_;
  BlockMap& map_;
  Space& space_;
  std::function<void(const Error&)> on_damage_;

  ChainBlocks chain_blocks_;
  Group next_;
  uint64_t synced_growths_ = 0;
  bool writing_ = false;
  bool timer_running_ = false;
  uint64_t batches_begun_ = 0;
  uint64_t highest_sequence_ = 0;
  uint64_t saved_sequence_ = 0;
  std::optional<Error> fault_;
};

}  // namespace spate::chunk
