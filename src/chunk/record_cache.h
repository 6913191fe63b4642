// The decoded state of the chunks in recent use, absent ones included.
#pragma once

#include <deque>
#include <unordered_map>

#include "chunk/records.h"

namespace spate::chunk {

class RecordCache {
 public:
  struct Entry {
    // Change it through set().
    ChunkState state;
    // While above zero the entry stays, because the index may disagree with it.
    uint32_t pins = 0;
    bool staging = false;
    bool recently_used = false;
  };

  RecordCache(kv::IndexView& index, size_t max_bytes) : index_(index), max_bytes_(max_bytes) {}

  // Reads the index if need be. Unless pinned, the entry is valid only until the next get().
  Result<Entry*> get(const wire::ChunkKey& key);
  // Null if the chunk is not cached.
  const Entry* peek(const wire::ChunkKey& key) const;
  void set(Entry& entry, ChunkState state);

 private:
  void evict();

  kv::IndexView& index_;
  const size_t max_bytes_;
  size_t bytes_ = 0;
  std::unordered_map<wire::ChunkKey, Entry, wire::ChunkKeyHash> entries_;
  // Second-chance order: a hit sets a flag, and moves nothing.
  std::deque<wire::ChunkKey> eviction_order_;
};

}  // namespace spate::chunk
