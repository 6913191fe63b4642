#include "fuse/kernel_cache.h"

#include <algorithm>

namespace spate::fuse {

namespace {

bool is_device(wire::FileKind kind) {
  return kind == wire::FileKind::character_device || kind == wire::FileKind::block_device;
}

}  // namespace

wire::InodeT KernelCache::Attributes::to_inode(InodeId id) const {
  wire::InodeT inode;
  inode.id = id;
  inode.kind = kind;
  inode.mode = mode;
  inode.uid = uid;
  inode.gid = gid;
  inode.links = links;
  (is_device(kind) ? inode.device : inode.length) = length_or_device;
  inode.atime_ns = atime_ns;
  inode.mtime_ns = mtime_ns;
  inode.ctime_ns = ctime_ns;
  return inode;
}

void KernelCache::Entry::remember(const wire::InodeT& inode, TimePoint asked_at, SealId one_seal) {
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
                .links = inode.links,
                .attribute_list_bytes = inode.attribute_list_bytes,
                .mode = static_cast<uint16_t>(inode.mode),
                .kind = inode.kind};
  learned_at = asked_at;
  seal = one_seal;
}

KernelCache::Entry* KernelCache::find(InodeId inode) {
  const auto found = entries_.find(inode);
  return found == entries_.end() ? nullptr : &found->second;
}

void KernelCache::on_lookup(const wire::InodeT& inode, TimePoint asked_at, SealId seal) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[inode.id];
  entry.remember(inode, asked_at, seal);
  entry.attributes_version = entry.lookups++ == 0
                                 ? inode.data_version
                                 : std::min(entry.attributes_version, inode.data_version);
}

void KernelCache::on_attributes(const wire::InodeT& inode, TimePoint asked_at, SealId seal) {
  const std::lock_guard lock(mutex_);
  if (Entry* entry = find(inode.id)) {
    entry->remember(inode, asked_at, seal);
    uint64_t& version = entry->attributes_version;
    version = std::min(version, inode.data_version);
  }
}

SealId KernelCache::seal_of(InodeId inode) {
  const std::lock_guard lock(mutex_);
  const Entry* entry = find(inode);
  return entry != nullptr ? entry->seal : SealId::none;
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
  if (Entry* entry = find(inode)) {
    entry->attributes_version = entry->pages_version = 0;
  }
}

KernelCache::Staleness KernelCache::on_open(const wire::InodeT& inode) {
  const std::lock_guard lock(mutex_);
  Entry* entry = find(inode.id);
  if (entry == nullptr) return {.attributes = true, .pages = true};
  if (!std::exchange(entry->opened, true)) entry->pages_version = inode.data_version;
  return {.attributes = entry->attributes_version < inode.data_version,
          .pages = entry->pages_version < inode.data_version};
}

void KernelCache::on_attributes_discarded(InodeId inode, uint64_t data_version) {
  const std::lock_guard lock(mutex_);
  if (Entry* entry = find(inode)) {
    entry->attributes_version = data_version;
  }
}

void KernelCache::on_pages_discarded(InodeId inode, uint64_t data_version) {
  const std::lock_guard lock(mutex_);
  if (Entry* entry = find(inode)) {
    entry->pages_version = std::max(entry->pages_version, data_version);
  }
}

bool KernelCache::has_grown(const wire::InodeT& file) {
  const std::lock_guard lock(mutex_);
  const Entry* entry = find(file.id);
  return entry != nullptr && entry->attributes.length_or_device < file.length;
}

bool KernelCache::on_open_directory(InodeId directory, SealId seal) {
  const std::lock_guard lock(mutex_);
  Entry* entry = find(directory);
  if (entry == nullptr) return false;
  entry->searched = false;
  return std::exchange(entry->pages_version, raw(seal)) == raw(seal) && seal != SealId::none;
}

void KernelCache::on_search(InodeId directory) {
  const std::lock_guard lock(mutex_);
  if (Entry* entry = find(directory)) entry->searched = true;
}

bool KernelCache::was_searched(InodeId directory) {
  const std::lock_guard lock(mutex_);
  const Entry* entry = find(directory);
  return entry != nullptr && entry->searched;
}

void KernelCache::on_lock(InodeId file) {
  const std::lock_guard lock(mutex_);
  if (Entry* entry = find(file)) entry->locked = true;
}

bool KernelCache::was_locked(InodeId file) {
  const std::lock_guard lock(mutex_);
  const Entry* entry = find(file);
  return entry != nullptr && entry->locked;
}

void KernelCache::on_created(InodeId directory, const wire::InodeT& file) {
  const std::lock_guard lock(mutex_);
  Entry* entry = find(directory);
  if (entry == nullptr) return;
  entry->created_in = file.ctime_ns >= entry->attributes.ctime_ns;
  if (entry->created_in) entry->attributes.mtime_ns = entry->attributes.ctime_ns = file.ctime_ns;
}

void KernelCache::on_names_changed(TimePoint now) {
  const std::lock_guard lock(mutex_);
  names_changed_at_ = std::max(names_changed_at_, now);
}

std::optional<KernelCache::Remembered> KernelCache::take_after_create(InodeId directory,
                                                                      TimePoint since) {
  const std::lock_guard lock(mutex_);
  Entry* entry = find(directory);
  if (entry == nullptr || !std::exchange(entry->created_in, false)) return std::nullopt;
  if (entry->learned_at <= std::max(since, names_changed_at_)) return std::nullopt;
  return Remembered{entry->attributes.to_inode(directory), entry->learned_at};
}

std::optional<wire::InodeT> KernelCache::as_removed(InodeId inode) {
  const std::lock_guard lock(mutex_);
  const Entry* entry = find(inode);
  if (entry == nullptr) return std::nullopt;
  wire::InodeT removed = entry->attributes.to_inode(inode);
  removed.links = 0;
  return removed;
}

std::optional<uint32_t> KernelCache::attribute_list_bytes(InodeId inode, TimePoint since) {
  const std::lock_guard lock(mutex_);
  const Entry* entry = find(inode);
  if (entry == nullptr || entry->learned_at <= since) return std::nullopt;
  return entry->attributes.attribute_list_bytes;
}

void KernelCache::on_no_capability(const wire::InodeT& file) {
  const std::lock_guard lock(mutex_);
  if (Entry* entry = find(file.id)) {
    entry->list_bytes_without_capability = file.attribute_list_bytes;
  }
}

bool KernelCache::lacks_capability(const wire::InodeT& file) {
  const std::lock_guard lock(mutex_);
  const Entry* entry = find(file.id);
  return entry != nullptr && entry->list_bytes_without_capability == file.attribute_list_bytes;
}

}  // namespace spate::fuse
