#include "fuse/cached_names.h"

namespace spate::fuse {

bool CachedNames::admit(const wire::InodeT& inode, const client::Location& name, TimePoint now) {
  const std::lock_guard lock(mutex_);
  expire(now);
  if (const auto found = by_inode_.find(inode.id); found != by_inode_.end()) {
    if (found->second->name != name) {
      unlist(name);
      return false;
    }
    erase(found->second);
  }
  unlist(name);
  if (records_.size() == max_names) return false;
  const auto record =
      records_.insert(records_.end(), {inode.id, name, now + lifetime, inode.ctime_ns});
  by_inode_.emplace(inode.id, record);
  list(record);
  return true;
}

std::optional<client::Location> CachedNames::find(InodeId inode, TimePoint now) {
  const std::lock_guard lock(mutex_);
  expire(now);
  const auto found = by_inode_.find(inode);
  if (found == by_inode_.end()) return std::nullopt;
  return found->second->name;
}

bool CachedNames::may_have_moved(const wire::InodeT& inode, const client::Location& name,
                                 TimePoint now) {
  const std::lock_guard lock(mutex_);
  expire(now);
  const auto found = by_inode_.find(inode.id);
  return found != by_inode_.end() && found->second->name != name &&
         found->second->ctime_ns != inode.ctime_ns;
}

void CachedNames::on_removed(const client::Location& name) {
  const std::lock_guard lock(mutex_);
  if (const auto record = unlist(name)) erase(*record);
}

void CachedNames::on_renamed(const client::Location& from, const client::Location& to,
                             client::Rename how) {
  const std::lock_guard lock(mutex_);
  const auto moved = unlist(from);
  const auto displaced = unlist(to);
  if (displaced && how == client::Rename::exchange) {
    (*displaced)->name = from;
    list(*displaced);
  }
  if (moved) {
    (*moved)->name = to;
    list(*moved);
  }
}

void CachedNames::expire(TimePoint now) {
  while (!records_.empty() && records_.front().expires <= now) erase(records_.begin());
}

void CachedNames::erase(Records::iterator record) {
  const auto listed = by_name_.find(Key(record->name.at, record->name.path));
  if (listed != by_name_.end() && listed->second == record) by_name_.erase(listed);
  by_inode_.erase(record->inode);
  records_.erase(record);
}

std::optional<CachedNames::Records::iterator> CachedNames::unlist(const client::Location& name) {
  const auto listed = by_name_.extract(Key(name.at, name.path));
  if (!listed) return std::nullopt;
  return listed.mapped();
}

void CachedNames::list(Records::iterator record) {
  by_name_.emplace(Key(record->name.at, record->name.path), record);
}

}  // namespace spate::fuse
