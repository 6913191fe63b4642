// The part of Locks that follows the lease: holding back while it is in doubt, and losing all when
// it has expired.
#include <cerrno>

#include "base/log.h"
#include "client/locks.h"

namespace spate::client {
namespace {

std::unexpected<Error> fail_as_lost(InodeId inode) {
  return fail(EIO, "a lock on inode {} was lost when this client's lease expired", raw(inode));
}

std::unexpected<Error> fail_in_doubt(InodeId inode, Duration deadline) {
  return fail(EIO, "gave up after {:g} s: no meta server says whether inode {} is still locked",
              to_seconds(deadline), raw(inode));
}

}  // namespace

bool Locks::holds(InodeId inode) const {
  for (auto next = entries_.lower_bound({inode, wire::LockFamily::MIN});
       next != entries_.end() && next->first.first == inode; ++next) {
    if (!next->second.table.empty()) return true;
  }
  return false;
}

bool Locks::is_in_doubt(InodeId inode) const {
  return holds(inode) && link_.uptime() >= term_.safe_until;
}

Result<> Locks::check(InodeId inode, LockHandle handle) {
  Guard guard(mutex_);
  return check(guard, inode, handle);
}

// It waits for the dropping too, so that no later write is dropped with the old ones.
Result<> Locks::check(Guard& guard, InodeId inode, LockHandle handle) {
  const auto is_clear = [&] { return !is_in_doubt(inode) && !dropping_.contains(inode); };
  if (!is_clear() && !changed_.wait_for(guard, deadline_, is_clear)) {
    return fail_in_doubt(inode, deadline_);
  }
  if (lost_handles_.contains(handle)) return fail_as_lost(inode);
  return {};
}

Result<> Locks::check_not_lost(InodeId inode, LockHandle handle) const {
  const std::lock_guard guard(mutex_);
  if (lost_handles_.contains(handle)) return fail_as_lost(inode);
  return {};
}

void Locks::when_safe_to_write(InodeId inode, Callback<> done) {
  Guard guard(mutex_);
  const bool is_lost = dropping_.contains(inode);
  if (!is_lost && is_in_doubt(inode)) {
    held_writes_.push_back({inode, link_.uptime(), std::move(done)});
    return;
  }
  guard.unlock();
  done(is_lost ? fail_as_lost(inode) : Result<>());
}

void Locks::set_loss_listener(std::function<void(InodeId)> listener) {
  const std::lock_guard guard(mutex_);
  loss_listener_ = std::move(listener);
}

void Locks::on_renewal(std::optional<LeaseTerm> term) {
  std::set<InodeId> lost;
  if (term) {
    const std::lock_guard guard(mutex_);
    if (term->incarnation != term_.incarnation) lost = lose_all();
    term_ = *term;
    changed_.notify_all();
  }
  if (!lost.empty()) log::error("the lease expired, with locks on {} files", lost.size());
  resume_writes();
  for (const InodeId inode : lost) drop_writes(inode);
  tidy();
}

std::set<InodeId> Locks::lose_all() {
  std::set<InodeId> lost;
  for (auto& [key, entry] : entries_) {
    if (!entry.table.empty()) lost.insert(key.first);
    lost_handles_.merge(entry.table.handles());
    entry.table = {};
    entry.stored = wire::LockRanges{};
  }
  dropping_.insert(lost.begin(), lost.end());
  return lost;
}

// Each buffered write comes to when_safe_to_write(), and fails there.
void Locks::drop_writes(InodeId inode) {
  link_.flush(inode, [this, inode](const Result<>&) {
    const std::lock_guard guard(mutex_);
    dropping_.erase(dropping_.find(inode));
    changed_.notify_all();
    if (loss_listener_) loss_listener_(inode);
  });
}

void Locks::resume_writes() {
  std::vector<std::pair<Callback<>, Result<>>> decided;
  Guard guard(mutex_);
  for (HeldWrite& write : std::exchange(held_writes_, {})) {
    if (dropping_.contains(write.inode)) {
      decided.emplace_back(std::move(write.done), fail_as_lost(write.inode));
    } else if (link_.uptime() < term_.safe_until) {
      decided.emplace_back(std::move(write.done), Result<>());
    } else if (link_.uptime() - write.since >= deadline_) {
      decided.emplace_back(std::move(write.done), fail_in_doubt(write.inode, deadline_));
    } else {
      held_writes_.push_back(std::move(write));
    }
  }
  guard.unlock();
  for (auto& [done, result] : decided) done(std::move(result));
}

}  // namespace spate::client
