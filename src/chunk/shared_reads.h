// Serves clients' reads so that what many of them want is read from the store once.
//
// A read shares the blocks of an earlier one that covers it, whether that is under way or has been
// kept. Blocks are first kept on probation, unverified, where a stream of reads displaces only its
// like. Those that are asked for again are verified, and move to the cache proper. Everything is
// filed under its version, whose bytes never change, so nothing can be stale. Whatever looks for
// rot must read the store itself.
#pragma once

#include <list>
#include <map>
#include <tuple>
#include <vector>

#include "chunk/chunk_store.h"

namespace spate::chunk {

class SharedReads {
 public:
  struct Limits {
    size_t probation_bytes = 16 * mib;
    size_t cache_bytes = 32 * mib;
  };

  SharedReads(ChunkStore& store, Limits limits)
      : store_(store),
        probation_{.max_bytes = limits.probation_bytes},
        cache_{.max_bytes = limits.cache_bytes} {}

  // As ChunkStore::read(), but `done` may run inside the call, and must not change the bytes.
  void read(const wire::ChunkKey& key, const wire::ChunkVersion& version, uint32_t offset,
            uint32_t length, Callback<ChunkBytes> done);

  // How many reads have gone to the store.
  uint64_t store_reads() const { return store_reads_; }

 private:
  // Whole blocks of a version, though it may end before they do.
  struct Span {
    wire::ChunkKey key;
    wire::ChunkVersion version;
    uint32_t start;
    uint32_t end;

    auto operator<=>(const Span&) const = default;
  };
  struct Waiter {
    uint32_t offset;
    uint32_t end;
    Callback<ChunkBytes> done;
  };
  // Least recently used first.
  struct Shelf {
    size_t max_bytes;
    size_t bytes = 0;
    std::list<Span> spans;
  };
  struct Entry {
    std::vector<Waiter> waiters;
    ChunkBytes blocks;
    Shelf* shelf = nullptr;  // None while the read is under way.
    std::list<Span>::iterator place;
  };
  using Entries = std::map<Span, Entry>;

  Entries::iterator find_cover(const Span& wanted);
  void on_read(Entries::iterator entry, Result<ChunkBytes> blocks);
  bool promote(Entries::iterator entry);
  void shelve(Entries::iterator entry, Shelf& shelf);
  static void unshelve(Entries::iterator entry);
  void drop(Entries::iterator entry);

  ChunkStore& store_;
  Entries entries_;
  Shelf probation_;
  Shelf cache_;
  uint64_t store_reads_ = 0;
};

}  // namespace spate::chunk
