#include "client/lock_table.h"

#include <algorithm>
#include <cerrno>

namespace spate::client {

std::optional<Obstacle> LockTable::find_obstacle(const Lock& wanted) const {
  for (const auto& [owner, holder] : holders_) {
    if (owner == wanted.owner) continue;
    if (const auto range = wire::find_obstacle(holder.ranges, wanted.range)) {
      return Obstacle{*range, owner, holder.pid, holder.closed_at};
    }
  }
  return std::nullopt;
}

bool LockTable::would_weaken(const Lock& lock) const {
  const auto found = holders_.find(lock.owner);
  return found != holders_.end() && wire::exceeds(found->second.ranges, lock.range);
}

Result<> LockTable::set(const Lock& lock) {
  const auto found = holders_.find(lock.owner);
  wire::LockRanges ranges = found == holders_.end() ? wire::LockRanges{} : found->second.ranges;
  const size_t of_others = range_count_ - ranges.size();
  wire::assign(ranges, lock.range);
  if (of_others + ranges.size() > wire::max_lock_ranges) {
    return fail(ENOLCK, "a client may lock {} ranges of a file", wire::max_lock_ranges);
  }
  range_count_ = of_others + ranges.size();
  if (ranges.empty()) {
    holders_.erase(lock.owner);
    return {};
  }
  Holder& holder = holders_[lock.owner];
  holder.ranges = std::move(ranges);
  if (lock.range.mode() != wire::LockMode::none) {
    holder.handles.insert(lock.handle);
    holder.pid = lock.pid;
  }
  return {};
}

wire::LockRanges LockTable::coverage() const {
  wire::LockRanges all;
  for (const auto& [owner, holder] : holders_) {
    all.insert(all.end(), holder.ranges.begin(), holder.ranges.end());
  }
  // In order, so that each goes on at the end. Only shared ranges can overlap.
  std::ranges::sort(all, {}, &wire::LockRange::first);
  wire::LockRanges merged;
  for (const wire::LockRange& range : all) wire::assign(merged, range);
  return merged;
}

std::vector<LockOwner> LockTable::owners_through(LockHandle handle) const {
  std::vector<LockOwner> owners;
  for (const auto& [owner, holder] : holders_) {
    if (holder.handles.contains(handle)) owners.push_back(owner);
  }
  return owners;
}

std::set<LockHandle> LockTable::handles() const {
  std::set<LockHandle> all;
  for (const auto& [owner, holder] : holders_) {
    all.insert(holder.handles.begin(), holder.handles.end());
  }
  return all;
}

void LockTable::note_close(LockHandle handle, Duration now) {
  for (auto& [owner, holder] : holders_) {
    if (holder.handles.contains(handle)) holder.closed_at = now;
  }
}

}  // namespace spate::client
