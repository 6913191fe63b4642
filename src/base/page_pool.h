// Recycles page-aligned memory for file data. Fresh memory costs a fault and a clearing per page,
// more than the copy into it; and huge pages let a large direct read be one DMA segment.
// Thread-safe. Callers bound what they hold; the pool bounds what lies idle.
#pragma once

#include <cstddef>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "base/units.h"

namespace spate {

class PagePool {
 public:
  // A run of the pool's pages. It lives as long as those very pages stay at these addresses, so a
  // device that pins them can tell when to let go.
  struct Mapping {
    std::span<std::byte> bytes;
  };

  static PagePool& shared();

  // The memory that an allocation of `size` bytes really takes.
  static size_t footprint(size_t size);

  std::shared_ptr<std::byte> allocate(size_t size);

  static bool owns(const std::shared_ptr<void>& piece);
  static std::shared_ptr<const Mapping> mapping_of(const std::shared_ptr<void>& piece);
  // The piece gets fresh pages before it is handed out again.
  static void forgo_reuse(const std::shared_ptr<void>& piece);

 private:
  static constexpr size_t slab_bytes = 2 * mib;
  static constexpr size_t max_idle_bytes = 128 * mib;

  // One mapping, cut into pieces of one size.
  struct Slab {
    std::shared_ptr<const Mapping> mapping;
    size_t piece_bytes;
    std::vector<std::byte*> free_pieces;
  };
  using Slabs = std::list<Slab>;

  struct Releaser;

  Slab make_slab(size_t piece_bytes);
  void release(Slabs::iterator slab, std::byte* piece, bool has_new_pages);

  std::mutex mutex_;
  std::map<size_t, Slabs> with_room_;  // By piece size.
  Slabs full_;
  std::multimap<size_t, std::shared_ptr<const Mapping>> idle_;  // Unused mappings, by size.
  size_t idle_bytes_ = 0;
};

}  // namespace spate
