#include "base/page_pool.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <new>

#include "base/buffer.h"
#include "base/fork.h"

namespace spate {
namespace {

std::byte* map_aligned(size_t size, size_t alignment) {
  void* mapped =
      mmap(nullptr, size + alignment, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  const auto address = reinterpret_cast<uintptr_t>(mapped);
  const size_t lead = round_up(address, alignment) - address;
  std::byte* start = static_cast<std::byte*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(start + size, alignment - lead);
  madvise(start, size, MADV_HUGEPAGE);
  return start;
}

}  // namespace

struct PagePool::Releaser {
  PagePool* pool;
  Slabs::iterator slab;
  bool reusable = true;

  void operator()(std::byte* piece) const {
    // Pages that cannot be dropped, as when they are locked, stay out of use.
    if (!reusable && madvise(piece, slab->piece_bytes, MADV_DONTNEED) != 0) return;
    pool->release(slab, piece, !reusable);
  }
};

PagePool& PagePool::shared() {
  const ForkGuard guard;
  static auto* const pool = new PagePool;  // Never destroyed: buffers may outlive main().
  return *pool;
}

size_t PagePool::footprint(size_t size) {
  if (size > slab_bytes) return round_up(size, slab_bytes);
  return std::bit_ceil(std::max(size, Buffer::page_bytes));
}

std::shared_ptr<std::byte> PagePool::allocate(size_t size) {
  const size_t piece_bytes = footprint(size);
  const ForkGuard guard;
  std::unique_lock lock(mutex_);
  Slabs& slabs = with_room_[piece_bytes];
  if (slabs.empty()) slabs.push_back(make_slab(piece_bytes));
  const auto slab = slabs.begin();
  std::byte* piece = slab->free_pieces.back();
  slab->free_pieces.pop_back();
  if (slab->free_pieces.empty()) full_.splice(full_.end(), slabs, slab);
  lock.unlock();
  // All that is not handed out stays poisoned. Direct I/O may use the rest of the last page.
  ASAN_UNPOISON_MEMORY_REGION(piece, round_up(size, Buffer::page_bytes));
  return {piece, Releaser{this, slab}};
}

bool PagePool::owns(const std::shared_ptr<void>& piece) {
  return std::get_deleter<Releaser>(piece) != nullptr;
}

std::shared_ptr<const PagePool::Mapping> PagePool::mapping_of(const std::shared_ptr<void>& piece) {
  const Releaser& releaser = *std::get_deleter<Releaser>(piece);
  const ForkGuard guard;
  const std::lock_guard lock(releaser.pool->mutex_);
  return releaser.slab->mapping;
}

void PagePool::forgo_reuse(const std::shared_ptr<void>& piece) {
  Releaser& releaser = *std::get_deleter<Releaser>(piece);
  const ForkGuard guard;
  const std::lock_guard lock(releaser.pool->mutex_);
  releaser.reusable = false;
}

PagePool::Slab PagePool::make_slab(size_t piece_bytes) {
  const size_t size = std::max(piece_bytes, slab_bytes);
  Slab slab{.piece_bytes = piece_bytes};
  if (const auto idle = idle_.find(size); idle != idle_.end()) {
    slab.mapping = std::move(idle->second);
    idle_bytes_ -= size;
    idle_.erase(idle);
  } else {
    slab.mapping = std::make_shared<Mapping>(Mapping{{map_aligned(size, slab_bytes), size}});
    ASAN_POISON_MEMORY_REGION(slab.mapping->bytes.data(), size);
  }
  for (size_t end = size; end > 0; end -= piece_bytes) {
    slab.free_pieces.push_back(slab.mapping->bytes.data() + end - piece_bytes);
  }
  return slab;
}

void PagePool::release(Slabs::iterator slab, std::byte* piece, bool has_new_pages) {
  const ForkGuard guard;
  const std::lock_guard lock(mutex_);
  ASAN_POISON_MEMORY_REGION(piece, slab->piece_bytes);
  if (has_new_pages) slab->mapping = std::make_shared<Mapping>(*slab->mapping);
  Slabs& slabs = with_room_[slab->piece_bytes];
  if (slab->free_pieces.empty()) slabs.splice(slabs.begin(), full_, slab);
  slab->free_pieces.push_back(piece);

  // The last slab of a small size stays, or one buffer going to and fro would rebuild it each time.
  const size_t size = slab->mapping->bytes.size();
  const bool unused = slab->free_pieces.size() * slab->piece_bytes == size;
  if (!unused || (slabs.size() == 1 && slab->piece_bytes < slab_bytes)) return;
  idle_.emplace(size, std::move(slab->mapping));
  idle_bytes_ += size;
  slabs.erase(slab);
  while (idle_bytes_ > max_idle_bytes) {
    const auto largest = std::prev(idle_.end());
    std::byte* memory = largest->second->bytes.data();
    ASAN_UNPOISON_MEMORY_REGION(memory, largest->first);  // For the next mapping here.
    munmap(memory, largest->first);
    idle_bytes_ -= largest->first;
    idle_.erase(largest);
  }
}

}  // namespace spate
