#include "fuse/directory_places.h"

#include "fuse/request_loop.h"

namespace spate::fuse {
namespace {

// Dropping an entry takes its parent's lock, which the very call that is waiting may hold. Then the
// call fails, and the kernel's one retry is held in its path walk, before it takes the lock again.
constexpr Duration max_wait_for_drop = 100ms;
// Bounded, since the request may after all be from a call that holds the lock.
constexpr Duration max_hold_of_retry = 2s;
constexpr uint64_t max_waiting_drops = 1024;

}  // namespace

bool DirectoryPlaces::is_elsewhere(InodeId directory, InodeId parent) {
  const std::lock_guard lock(mutex_);
  const auto found = by_inode_.find(directory);
  return found != by_inode_.end() && found->second->first.first != parent;
}

void DirectoryPlaces::make_way(fuse_session& session, pid_t thread, InodeId directory,
                               const client::Location& name) {
  std::unique_lock lock(mutex_);
  const auto found = by_inode_.find(directory);
  if (found == by_inode_.end() || found->second->first.first == name.at) return;
  if (stopped_ || drops_begun_ - drops_done_ == max_waiting_drops) return;
  dropper_.post([this, &session, old = found->second->first] {
    fuse_lowlevel_notify_inval_entry(&session, raw(old.first), old.second.c_str(),
                                     old.second.size());
    const std::lock_guard guard(mutex_);
    ++drops_done_;
    std::erase_if(late_drops_,
                  [this](const auto& late) { return late.second.number <= drops_done_; });
    has_late_drops_ = !late_drops_.empty();
    dropped_.notify_all();
  });
  remove(directory);
  const uint64_t drop = ++drops_begun_;
  if (dropped_.wait_for(lock, max_wait_for_drop, [&] { return drops_done_ >= drop; })) return;
  late_drops_[thread] = {drop, name};
  has_late_drops_ = true;
  lock.unlock();
  // A walk from a descriptor looks nothing up, but after this it must ask whether it may search.
  fuse_lowlevel_notify_inval_inode(&session, raw(name.at), -1, 0);
}

void DirectoryPlaces::hold_retry(pid_t thread, InodeId parent, std::string_view name) {
  if (!has_late_drops_) return;
  std::unique_lock lock(mutex_);
  const auto late = late_drops_.find(thread);
  if (late == late_drops_.end()) return;
  // After a failed revalidation, the kernel asks for the same name again under the same locks.
  if (late->second.found_at.at == parent && late->second.found_at.path == name) return;
  const uint64_t drop = late->second.number;
  late_drops_.erase(late);
  RequestLoop::step_aside();
  dropped_.wait_for(lock, max_hold_of_retry, [&] { return drops_done_ >= drop; });
}

void DirectoryPlaces::stop() {
  std::unique_lock lock(mutex_);
  stopped_ = true;
  dropped_.wait(lock, [this] { return drops_done_ == drops_begun_; });
}

void DirectoryPlaces::on_placed(InodeId directory, const client::Location& name) {
  const std::lock_guard lock(mutex_);
  remove(directory);
  vacate(name);
  place(directory, name);
}

void DirectoryPlaces::on_renamed(const client::Location& from, const client::Location& to,
                                 client::Rename how) {
  const std::lock_guard lock(mutex_);
  const InodeId moved = vacate(from);
  const InodeId displaced = vacate(to);
  if (moved != InodeId::none) place(moved, to);
  if (displaced != InodeId::none && how == client::Rename::exchange) place(displaced, from);
}

void DirectoryPlaces::on_forgotten(InodeId directory) {
  const std::lock_guard lock(mutex_);
  remove(directory);
}

void DirectoryPlaces::place(InodeId directory, const client::Location& name) {
  by_inode_[directory] = by_name_.emplace(std::pair(name.at, name.path), directory).first;
}

void DirectoryPlaces::remove(InodeId directory) {
  if (const auto known = by_inode_.extract(directory)) by_name_.erase(known.mapped());
}

// Returns the directory that was there, if any.
InodeId DirectoryPlaces::vacate(const client::Location& name) {
  const auto known = by_name_.extract(std::pair(name.at, name.path));
  if (!known) return InodeId::none;
  by_inode_.erase(known.mapped());
  return known.mapped();
}

}  // namespace spate::fuse
