// Serves clients' reads so that the store is spared those that many of them make.
//
// A read shares the blocks of an earlier one that covers it, whether that is under way or cached.
// Blocks are verified and cached only when they are asked for a second time, and soon enough for a
// cache to have helped. So a stream of reads neither pays for the cache nor flushes it. Everything
// is filed under its version, whose bytes never change, so nothing can be stale. Whatever looks for
// rot must read the store itself.
#pragma once

#include <list>
#include <map>
#include <vector>

#include "chunk/chunk_store.h"

namespace spate::chunk {

class SharedReads {
 public:
  explicit SharedReads(ChunkStore& store, size_t cache_bytes = 32 * mib);

  // As ChunkStore::read(), but `done` may run inside the call, and must not change the bytes.
  void read(const wire::ChunkKey& key, const wire::ChunkVersion& version, uint32_t offset,
            uint32_t length, Callback<ChunkBytes> done);

  // How many reads have gone to the store.
  uint64_t store_reads() const { return store_reads_; }

 private:
  // Whole blocks of a version, though it may end before they do.
  struct Span {
    uint64_t digest;  // Of the next two. It settles most comparisons.
    wire::ChunkKey key;
    wire::ChunkVersion version;
    uint32_t start;
    uint32_t end;

    auto operator<=>(const Span&) const = default;
    bool covers(const Span& other) const;
    size_t charge_bytes() const;
  };
  struct Waiter {
    uint32_t offset;
    uint32_t end;
    Callback<ChunkBytes> done;
  };
  struct Entry {
    std::vector<Waiter> waiters;  // None once it is cached.
    ChunkBytes blocks;
    std::list<Span>::iterator place;
  };
  using Entries = std::map<Span, Entry>;
  // The trace of a read that went to the store.
  struct Sighting {
    uint64_t digest = 0;
    uint64_t at_bytes = 0;
  };

  void on_read(Entries::iterator entry, Result<ChunkBytes> blocks);
  bool was_seen_lately(const Span& span);
  void cache(Entries::iterator entry, ChunkBytes blocks);

  ChunkStore& store_;
  const size_t cache_bytes_;
  Entries entries_;
  std::list<Span> cached_;  // Least recently used first.
  size_t cached_bytes_ = 0;
  std::vector<Sighting> sightings_;
  uint64_t seen_bytes_ = 0;
  uint64_t store_reads_ = 0;
};

}  // namespace spate::chunk
