#include "client/manifest_memory.h"

namespace spate::client {

bool ManifestMemory::reserve(const void* owner, size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (bytes > limit_bytes_ / 4 * 3 - reserved_bytes_) return false;
  reservations_[owner] += bytes;
  reserved_bytes_ += bytes;
  trim_locked();
  return true;
}

Buffer ManifestMemory::find(const void* owner, size_t page) {
  const std::lock_guard lock(mutex_);
  const auto found = by_key_.find({owner, page});
  if (found == by_key_.end()) return {};
  pages_.splice(pages_.end(), pages_, found->second);
  return found->second->second;
}

void ManifestMemory::keep(const void* owner, size_t page, Buffer bytes) {
  const std::lock_guard lock(mutex_);
  const auto [position, is_new] = by_key_.try_emplace({owner, page});
  if (!is_new) return;
  page_bytes_ += bytes.size();
  position->second = pages_.emplace(pages_.end(), position->first, std::move(bytes));
  trim_locked();
}

void ManifestMemory::release(const void* owner) {
  const std::lock_guard lock(mutex_);
  if (const auto reserved = reservations_.extract(owner)) reserved_bytes_ -= reserved.mapped();
  auto page = by_key_.lower_bound({owner, 0});
  while (page != by_key_.end() && page->first.first == owner) drop_locked((page++)->second);
}

void ManifestMemory::drop_locked(Pages::iterator page) {
  page_bytes_ -= page->second.size();
  by_key_.erase(page->first);
  pages_.erase(page);
}

void ManifestMemory::trim_locked() {
  while (reserved_bytes_ + page_bytes_ > limit_bytes_) drop_locked(pages_.begin());
}

}  // namespace spate::client
