// The stored list of a disk's cache entries. It is read only at the start. Changes are written in
// order, with all those that arrive during one write grouped in the next.
#pragma once

#include "io/clock.h"
#include "kv/index.h"
#include "wire/kvcache.h"

namespace spate::kvcache {

class EntryIndex {
 public:
  using Visitor = std::function<void(CacheId, const wire::KeyDigest&, wire::CacheEntryRecordT)>;

  EntryIndex(io::Scheduler& scheduler, kv::Index& index) : scheduler_(scheduler), index_(index) {}

  // Gives nothing for a new index.
  Result<std::optional<wire::CacheDiskRecordT>> load_disk();
  Result<> load_entries(const Visitor& visit);

  // These only gather changes, until the next commit().
  void set_disk(const wire::CacheDiskRecordT& record);
  void set(CacheId cache, const wire::KeyDigest& key, const wire::CacheEntryRecordT& record);
  void erase(CacheId cache, const wire::KeyDigest& key);
  // `done` runs in a later task, once every change so far is durable.
  void commit(Callback<> done);

  // The changes that wait for a write to begin.
  size_t backlog() const { return batch_.size(); }
  // After a write has failed, none is tried again.
  const std::optional<Error>& fault() const { return fault_; }

 private:
  void write();

  io::Scheduler& scheduler_;
  kv::Index& index_;
  kv::Index::Batch batch_;
  std::vector<Callback<>> waiters_;
  bool is_writing_ = false;
  std::optional<Error> fault_;
};

}  // namespace spate::kvcache
