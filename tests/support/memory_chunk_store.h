// The real chunk store over a disk, an index and a journal in memory. Several may share one
// ManualScheduler, and each may lose power, or be destroyed, by itself. Unless a test sets delays
// on the disk or the index, scheduler.advance() finishes every stage() and read().
#pragma once

#include <memory>
#include <optional>

#include "chunk/block_store.h"
#include "support/manual_scheduler.h"
#include "support/memory_disk.h"
#include "support/memory_index.h"
#include "support/memory_journal.h"
#include "support/results.h"

namespace spate::testing {

// One machine's share of a scheduler. Its tasks die with the machine.
class MachineScheduler final : public io::Scheduler {
 public:
  explicit MachineScheduler(io::Scheduler& world) : world_(world) {}

  TimePoint now() const override { return world_.now(); }
  WallTime wall_time() const override { return world_.wall_time(); }

  void post(Task task) override { post_after(0s, std::move(task)); }
  void post_after(Duration delay, Task task) override {
    world_.post_after(delay, [life = std::weak_ptr(life_), task = std::move(task)]() mutable {
      if (!life.expired()) task();
    });
  }

  void drop_tasks() { life_ = std::make_shared<bool>(); }

 private:
  io::Scheduler& world_;
  std::shared_ptr<bool> life_ = std::make_shared<bool>();
};

class MemoryChunkStore {
 public:
  explicit MemoryChunkStore(ManualScheduler& scheduler, chunk::BlockStoreOptions options = {},
                            uint64_t seed = 1, size_t journal_bytes = mib)
      : world_(scheduler),
        machine_(scheduler),
        disk_(machine_, seed),
        index_(machine_, mix64(seed)),
        journal_(machine_, mix64(seed + 1), journal_bytes),
        options_(options) {
    open();
  }

  // Valid until the next power cut.
  chunk::ChunkStore& store() { return *store_; }
  MemoryDisk& disk() { return disk_; }
  MemoryIndex& index() { return index_; }
  MemoryJournal& journal() { return journal_; }
  // They take effect at the next power cut.
  chunk::BlockStoreOptions& options() { return options_; }
  // For whatever else should die in a power cut.
  io::Scheduler& scheduler() { return machine_; }

  // Each takes a random time up to this.
  void slow_writes(Duration max_delay) { disk_.max_delay = journal_.max_delay = max_delay; }

  // Loses what was not durable, and opens a new store. Callbacks under way never run.
  void cut_power() {
    machine_.drop_tasks();
    disk_.cut_power();
    index_.cut_power();
    journal_.cut_power();
    open();
  }

  // Runs the scheduler until the disk and the index have taken in what the journal holds.
  void settle() { world_.advance(200ms); }

  // These two run the scheduler until the operation has finished.
  Result<> stage(chunk::Mutation mutation, chunk::StageAs stage_as) {
    return run<void>(
        [&](Callback<> done) { store_->stage(std::move(mutation), stage_as, std::move(done)); });
  }
  Result<chunk::ChunkBytes> read(const wire::ChunkKey& key, const wire::ChunkVersion& version,
                                 uint32_t offset = 0, uint32_t length = wire::max_chunk_bytes) {
    return run<chunk::ChunkBytes>([&](Callback<chunk::ChunkBytes> done) {
      store_->read(key, version, offset, length, std::move(done));
    });
  }

 private:
  void open() {
    store_ = must(chunk::open_block_store(machine_, disk_, index_, journal_, options_));
  }

  template <class T, class Start>
  Result<T> run(Start start) {
    std::optional<Result<T>> outcome;
    start([&](Result<T> result) { outcome = std::move(result); });
    SPATE_CHECK(!outcome);
    const TimePoint deadline = world_.now() + 1h;
    while (!outcome) SPATE_CHECK(world_.step(deadline - world_.now()));
    return *std::move(outcome);
  }

  ManualScheduler& world_;
  MachineScheduler machine_;
  MemoryDisk disk_;
  MemoryIndex index_;
  MemoryJournal journal_;
  chunk::BlockStoreOptions options_;
  std::unique_ptr<chunk::ChunkStore> store_;
};

}  // namespace spate::testing
