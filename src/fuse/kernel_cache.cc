#include "fuse/kernel_cache.h"

#include <algorithm>

namespace spate::fuse {

namespace {

bool is_device(wire::FileKind kind) {
  return kind == wire::FileKind::character_device || kind == wire::FileKind::block_device;
}

}  // namespace

void KernelCache::Entry::remember(const wire::InodeT& inode, TimePoint now) {
  // Replies can overtake each other, and an old one must not hide an attribute that was just set.
  if (inode.ctime_ns < attributes.ctime_ns) return;
  if (inode.attribute_list_bytes != list_bytes_without_capability)
    list_bytes_without_capability = 0;
  attributes = {.length_or_device = is_device(inode.kind) ? inode.device : inode.length,
                .atime_ns = inode.atime_ns,
                .mtime_ns = inode.mtime_ns,
                .ctime_ns = inode.ctime_ns,
                .uid = inode.uid,
                .gid = inode.gid,
                .attribute_list_bytes = inode.attribute_list_bytes,
                .mode = static_cast<uint16_t>(inode.mode),
                .kind = inode.kind};
  learned_at = now;
}

void KernelCache::on_lookup(const wire::InodeT& inode, TimePoint now) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[inode.id];
  entry.remember(inode, now);
  entry.attributes_version = entry.lookups++ == 0
                                 ? inode.data_version
                                 : std::min(entry.attributes_version, inode.data_version);
}

void KernelCache::on_attributes(const wire::InodeT& inode, TimePoint now) {
  const std::lock_guard lock(mutex_);
  if (const auto found = entries_.find(inode.id); found != entries_.end()) {
    found->second.remember(inode, now);
    uint64_t& version = found->second.attributes_version;
    version = std::min(version, inode.data_version);
  }
}

bool KernelCache::on_forget(InodeId inode, uint64_t lookups) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(inode);
  if (found == entries_.end()) return true;
  found->second.lookups -= std::min(found->second.lookups, lookups);
  if (found->second.lookups > 0) return false;
  entries_.erase(found);
  return true;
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

bool KernelCache::has_grown(const wire::InodeT& file) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(file.id);
  return found != entries_.end() && found->second.attributes.length_or_device < file.length;
}

std::optional<wire::InodeT> KernelCache::as_removed(InodeId inode) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(inode);
  if (found == entries_.end()) return std::nullopt;
  const Attributes& last = found->second.attributes;
  wire::InodeT removed;
  removed.id = inode;
  removed.kind = last.kind;
  removed.mode = last.mode;
  removed.uid = last.uid;
  removed.gid = last.gid;
  (is_device(last.kind) ? removed.device : removed.length) = last.length_or_device;
  removed.atime_ns = last.atime_ns;
  removed.mtime_ns = last.mtime_ns;
  removed.ctime_ns = last.ctime_ns;
  return removed;
}

std::optional<uint32_t> KernelCache::attribute_list_bytes(InodeId inode, TimePoint since) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(inode);
  if (found == entries_.end() || found->second.learned_at <= since) return std::nullopt;
  return found->second.attributes.attribute_list_bytes;
}

void KernelCache::on_no_capability(const wire::InodeT& file) {
  const std::lock_guard lock(mutex_);
  if (const auto found = entries_.find(file.id); found != entries_.end()) {
    found->second.list_bytes_without_capability = file.attribute_list_bytes;
  }
}

bool KernelCache::lacks_capability(const wire::InodeT& file) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(file.id);
  return found != entries_.end() &&
         found->second.list_bytes_without_capability == file.attribute_list_bytes;
}

}  // namespace spate::fuse
