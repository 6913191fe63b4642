#include "client/passes.h"

#include <algorithm>

namespace spate::client {

std::vector<wire::Pass> Passes::of(InodeId inode) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(inode);
  return found == entries_.end() ? std::vector<wire::Pass>() : found->second.passes;
}

void Passes::keep(wire::InodeT& inode) {
  if (inode.passes.empty()) return;
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[inode.id];
  entry.is_recent = true;
  for (const wire::Pass& pass : std::exchange(inode.passes, {})) {
    if (std::ranges::count(entry.passes, pass) == 0) entry.passes.push_back(pass);
  }
  if (entries_.size() < sweep_at_size_) return;

  // One that has just come may be of a file that is about to be in the table.
  std::vector<uint64_t> open = files_.inodes();
  std::ranges::sort(open);
  for (auto next = entries_.begin(); next != entries_.end();) {
    const bool stays = std::exchange(next->second.is_recent, false) ||
                       std::ranges::binary_search(open, raw(next->first));
    next = stays ? std::next(next) : entries_.erase(next);
  }
  sweep_at_size_ = entries_.size() + max_idle_inodes / 2;
}

}  // namespace spate::client
