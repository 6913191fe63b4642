// Decides which of the embedded store's transactions may commit, and writes them in groups.
//
// Each transaction reads from the snapshot taken after the last durable write, and may commit if
// nothing written since then touches what it read. Those that commit while one write is being
// synced form a group, which becomes the next write. One thread makes all the writes. Thread-safe.
#pragma once

#include <rocksdb/snapshot.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "kv/rocksdb/database.h"
#include "kv/write_set.h"

namespace spate::kv {

// The store after its first `version` groups.
struct Moment {
  Moment(const Database& database, uint64_t groups)
      : snapshot(database->GetSnapshot()), version(groups), owner(database.get(), snapshot) {}

  const rocksdb::Snapshot* snapshot;
  uint64_t version;
  rocksdb::ManagedSnapshot owner;
};

class GroupCommit {
 public:
  struct Proposal {
    uint64_t read_version;
    const std::vector<KeyRange>& reads;
    WriteSet writes;
    size_t size_bytes;
    // How long it may wait for company.
    Duration patience;
  };

  // Returns once the writes are durable.
  using Write = std::function<Result<>(const WriteSet&)>;

  GroupCommit(const Database& database, Write write);
  // Finishes what has been proposed.
  ~GroupCommit();

  std::shared_ptr<const Moment> latest() const;
  // `done` runs inside this call, or on the writing thread.
  void propose(Proposal proposal, Callback<> done);

 private:
  struct Group;

  Group* find_conflict(const Proposal& proposal) const;
  void keep_writing();
  void write_gathered(std::unique_lock<std::mutex>& lock);
  void forget_history();

  const Database& database_;
  const Write write_;
  mutable std::mutex mutex_;
  std::condition_variable due_sooner_;
  std::shared_ptr<const Moment> latest_;
  std::deque<std::unique_ptr<Group>> history_;  // By version, ending with the unwritten ones.
  Group* gathering_ = nullptr;
  size_t history_bytes_ = 0;
  uint64_t last_version_ = 0;
  uint64_t forgotten_version_ = 0;
  bool stopping_ = false;
  std::thread writer_;
};

}  // namespace spate::kv
