// The bound on the memory of all a client's manifests. Indexes and shared memory reserve their
// part, and private pages take the rest, from which the least recently used go. Thread-safe.
#pragma once

#include <list>
#include <map>
#include <mutex>

#include "base/buffer.h"
#include "base/units.h"

namespace spate::client {

class ManifestMemory {
 public:
  explicit ManifestMemory(size_t limit_bytes = 1 * gib) : limit_bytes_(limit_bytes) {}

  // False if reservations would take over three quarters of the limit.
  bool reserve(const void* owner, size_t bytes);
  // Empty if the page is not kept.
  Buffer find(const void* owner, size_t page);
  void keep(const void* owner, size_t page, Buffer bytes);
  // Frees the owner's pages and reservations.
  void release(const void* owner);

 private:
  using Key = std::pair<const void*, size_t>;
  using Pages = std::list<std::pair<Key, Buffer>>;

  void drop_locked(Pages::iterator page);
  void trim_locked();

  const size_t limit_bytes_;
  std::mutex mutex_;
  std::map<const void*, size_t> reservations_;
  size_t reserved_bytes_ = 0;
  // From the least recently used.
  Pages pages_;
  std::map<Key, Pages::iterator> by_key_;
  size_t page_bytes_ = 0;
};

}  // namespace spate::client
