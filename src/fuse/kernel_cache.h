// What the kernel may have cached of each regular file, so that an open can discard just what has
// gone out of date. It has an entry for as long as the kernel has the inode. Thread-safe.
#pragma once

#include <mutex>
#include <unordered_map>

#include "wire/meta.h"

namespace spate::fuse {

class KernelCache {
 public:
  struct Staleness {
    bool attributes = false;
    bool pages = false;
  };

  // Call these before the reply that carries the attributes.
  void on_lookup(const wire::InodeT& inode);
  void on_attributes(const wire::InodeT& inode);
  void on_forget(InodeId inode, uint64_t lookups);
  // The kernel holds bytes, and perhaps a length, that were never stored.
  void on_lost_write(InodeId inode);

  // What must be discarded before the opener sees the file as `inode` has it. That takes time,
  // during which other opens must not trust the cache, so each is reported when it is done.
  Staleness on_open(const wire::InodeT& inode);
  void on_attributes_discarded(InodeId inode, uint64_t data_version);
  void on_pages_discarded(InodeId inode, uint64_t data_version);

 private:
  struct Entry {
    uint64_t lookups = 0;
    // The oldest data version that each may reflect. The kernel drops a reply that another has
    // overtaken, so newer attributes having been sent does not mean that it holds them.
    uint64_t attributes_version = 0;
    uint64_t pages_version = 0;
    bool opened = false;
  };

  std::mutex mutex_;
  std::unordered_map<InodeId, Entry> entries_;
};

}  // namespace spate::fuse
