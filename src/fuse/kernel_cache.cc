#include "fuse/kernel_cache.h"

#include <algorithm>

namespace spate::fuse {

void KernelCache::on_lookup(const wire::InodeT& inode) {
  if (inode.kind != wire::FileKind::file) return;
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[inode.id];
  entry.attributes_version = entry.lookups++ == 0
                                 ? inode.data_version
                                 : std::min(entry.attributes_version, inode.data_version);
}

void KernelCache::on_attributes(const wire::InodeT& inode) {
  const std::lock_guard lock(mutex_);
  if (const auto found = entries_.find(inode.id); found != entries_.end()) {
    uint64_t& version = found->second.attributes_version;
    version = std::min(version, inode.data_version);
  }
}

void KernelCache::on_forget(InodeId inode, uint64_t lookups) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(inode);
  if (found == entries_.end()) return;
  found->second.lookups -= std::min(found->second.lookups, lookups);
  if (found->second.lookups == 0) entries_.erase(found);
}

void KernelCache::on_lost_write(InodeId inode) {
  const std::lock_guard lock(mutex_);
  if (const auto found = entries_.find(inode); found != entries_.end()) {
    found->second.attributes_version = found->second.pages_version = 0;
  }
}

KernelCache::Staleness KernelCache::on_open(const wire::InodeT& inode) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(inode.id);
  if (found == entries_.end()) return {.attributes = true, .pages = true};
  Entry& entry = found->second;
  if (!std::exchange(entry.opened, true)) entry.pages_version = inode.data_version;
  return {.attributes = entry.attributes_version < inode.data_version,
          .pages = entry.pages_version < inode.data_version};
}

void KernelCache::on_attributes_discarded(InodeId inode, uint64_t data_version) {
  const std::lock_guard lock(mutex_);
  if (const auto found = entries_.find(inode); found != entries_.end()) {
    found->second.attributes_version = data_version;
  }
}

void KernelCache::on_pages_discarded(InodeId inode, uint64_t data_version) {
  const std::lock_guard lock(mutex_);
  if (const auto found = entries_.find(inode); found != entries_.end()) {
    found->second.pages_version = std::max(found->second.pages_version, data_version);
  }
}

}  // namespace spate::fuse
