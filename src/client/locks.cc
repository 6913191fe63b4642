// Taking locks and giving them up. What follows from the lease is in lock_loss.cc.
#include "client/locks.h"

#include <cerrno>

#include "base/log.h"
#include "base/wait.h"

namespace spate::client {
namespace {

using wire::LockFamily;
using wire::LockMode;
using wire::LockVerdict;

// The kernel reports the last close of a handle only after close() has returned.
constexpr Duration max_release_lag = 1s;

std::shared_ptr<wire::LockRequestT> make_lock_request(InodeId inode, LockFamily family,
                                                      wire::LockRanges ranges,
                                                      uint64_t incarnation) {
  auto request = std::make_shared<wire::LockRequestT>();
  request->inode = inode;
  request->family = family;
  request->ranges = std::move(ranges);
  request->incarnation = incarnation;
  return request;
}

Result<Locks::Outcome> outcome_of(const wire::LockReplyT& reply, InodeId inode) {
  if (reply.verdict == LockVerdict::granted) return std::nullopt;
  if (reply.verdict == LockVerdict::conflict) return Obstacle{.range = reply.obstacle};
  return fail(ENOLCK, "inode {} has too many locks", raw(inode));
}

Lock unlock_all(InodeId inode, LockFamily family, LockOwner owner) {
  return {inode, family, wire::whole_file(LockMode::none), owner};
}

}  // namespace

Result<Locks::Outcome> Locks::set(const Lock& lock) {
  Guard guard(mutex_);
  const Key key{lock.inode, lock.family};
  if (lock.range.mode() == LockMode::none) {
    const auto found = entries_.find(key);
    if (found != entries_.end()) SPATE_TRY(give_up(guard, found->second, lock));
    if (lost_handles_.contains(lock.handle)) SPATE_TRY(check(guard, lock.inode, lock.handle));
    return std::nullopt;
  }

  SPATE_TRY(make_room(lock.inode));
  Entry& entry = entries_[key];
  SPATE_TRY(take_turn(guard, entry));
  Result<Outcome> outcome = take(guard, entry, lock);
  // After a failure that is left to the background, so that the caller waits out one deadline only.
  if (outcome) trim_and_wait(guard, key, entry);
  end_turn(entry);
  // As flock(2) says, a conversion is not atomic. Else two that upgrade would wait for each other.
  if (outcome && *outcome && lock.family == LockFamily::flock) {
    SPATE_TRY(give_up(guard, entry, unlock_all(lock.inode, lock.family, lock.owner)));
  }
  return outcome;
}

Result<> Locks::make_room(InodeId inode) const {
  if (entries_.size() < wire::max_locked_files || holds(inode)) return {};
  return fail(ENOLCK, "a client may have locks on {} files", wire::max_locked_files);
}

Result<> Locks::take_turn(Guard& guard, Entry& entry) {
  ++entry.users;
  const bool is_free = changed_.wait_for(guard, deadline_, [&] { return !entry.busy; });
  --entry.users;
  if (!is_free) return fail(EIO, "gave up after {:g} s behind other locks", to_seconds(deadline_));
  entry.busy = true;
  return {};
}

void Locks::end_turn(Entry& entry) {
  entry.busy = false;
  changed_.notify_all();
}

Result<Locks::Outcome> Locks::take(Guard& guard, Entry& entry, const Lock& lock) {
  while (true) {
    SPATE_TRY(check(guard, lock.inode, lock.handle));
    if (Outcome obstacle = entry.table.find_obstacle(lock)) return obstacle;
    if (const auto freed_at = std::exchange(entry.freed_at, std::nullopt)) {
      if (link_.uptime() - *freed_at >= courtesy_gap) entry.streak_since = link_.uptime();
    }
    const uint64_t incarnation = term_.incarnation;
    if (entry.table.would_weaken(lock)) publish_writes(guard, lock.inode);

    const wire::LockReplyT reply = SPATE_TRY(gain(guard, entry, lock));
    const auto has_new_lease = [&] { return term_.incarnation != incarnation; };
    if (reply.verdict == LockVerdict::lease_lost &&
        !changed_.wait_for(guard, deadline_, has_new_lease)) {
      return fail(EIO, "the lease has expired, and cannot be renewed");
    }
    if (has_new_lease()) continue;
    if (Outcome obstacle = SPATE_TRY(outcome_of(reply, lock.inode))) return obstacle;
    entry.needs_trim = true;
    SPATE_TRY(entry.table.set(lock));
    return std::nullopt;
  }
}

// Adds the lock to what the store has.
Result<wire::LockReplyT> Locks::gain(Guard& guard, Entry& entry, const Lock& lock) {
  wire::LockRanges ranges = entry.table.coverage();
  if (wire::covers(ranges, lock.range)) return wire::LockReplyT{};
  wire::strengthen(ranges, lock.range);
  auto request = make_lock_request(lock.inode, lock.family, std::move(ranges), term_.incarnation);

  guard.unlock();
  Result<wire::LockReplyT> reply = wait_for<wire::LockReplyT>(
      [&](auto done) { store(entry, std::move(request), std::move(done)); });
  if (reply && reply->verdict == LockVerdict::granted) {
    if (const Result<> fresh = link_.revalidate(lock.inode); !fresh) reply = fail(fresh.error());
  }
  guard.lock();
  if (!reply) entry.needs_trim = true;
  return reply;
}

// The lock goes even in an outage: the store is then told later.
Result<> Locks::give_up(Guard& guard, Entry& entry, const Lock& lock) {
  if (!entry.table.would_weaken(lock)) return {};
  ++entry.users;
  publish_writes(guard, lock.inode);
  --entry.users;
  SPATE_TRY(entry.table.set(lock));
  entry.needs_trim = true;
  if (take_turn(guard, entry)) {
    trim_and_wait(guard, {lock.inode, lock.family}, entry);
    entry.freed_at = link_.uptime();
    end_turn(entry);
  }
  return {};
}

// A failure is for the writer's own fsync or close to report.
void Locks::publish_writes(Guard& guard, InodeId inode) {
  guard.unlock();
  const Result<> flushed = wait_for([&](Callback<> done) { link_.flush(inode, std::move(done)); });
  if (!flushed) log::warning("unlocking inode {}: {}", raw(inode), flushed.error().message);
  guard.lock();
}

void Locks::trim_and_wait(Guard& guard, const Key& key, Entry& entry) {
  if (!entry.needs_trim) return;
  guard.unlock();
  const Result<> trimmed = wait_for([&](Callback<> done) { trim(key, entry, std::move(done)); });
  if (!trimmed) {
    log::warning("inode {} will be unlocked later: {}", raw(key.first), trimmed.error().message);
  }
  guard.lock();
}

// Takes from the store what nobody here holds any more.
void Locks::trim(const Key& key, Entry& entry, Callback<> done) {
  Guard guard(mutex_);
  entry.needs_trim = false;
  auto request =
      make_lock_request(key.first, key.second, entry.table.coverage(), term_.incarnation);
  const bool is_stored = entry.stored == request->ranges;
  guard.unlock();
  if (is_stored) return done({});
  store(entry, std::move(request),
        [done = std::move(done)](Result<wire::LockReplyT> reply) mutable {
          done(reply ? Result<>() : fail(reply.error()));
        });
}

void Locks::store(Entry& entry, std::shared_ptr<wire::LockRequestT> request,
                  Callback<wire::LockReplyT> done) {
  Guard guard(mutex_);
  if (!entry.unanswered) entry.unanswered = request;
  const std::shared_ptr<wire::LockRequestT> sent = entry.unanswered;
  guard.unlock();

  link_.send(*sent, [this, &entry, sent, request = std::move(request),
                     done = std::move(done)](Result<wire::LockReplyT> reply) mutable {
    Guard answered(mutex_);
    const bool is_settled = reply || reply.error().code == EALREADY;
    if (is_settled) entry.unanswered.reset();
    if (!reply) {
      entry.stored.reset();
      entry.needs_trim = true;
    } else if (reply->verdict == LockVerdict::granted && sent->incarnation == term_.incarnation) {
      entry.stored = sent->ranges;
    }
    answered.unlock();
    if (is_settled && sent != request) return store(entry, std::move(request), std::move(done));
    done(std::move(reply));
  });
}

void Locks::test(const Lock& lock, Callback<Outcome> done) {
  Guard guard(mutex_);
  const auto found = entries_.find({lock.inode, lock.family});
  const Outcome here =
      found == entries_.end() ? std::nullopt : found->second.table.find_obstacle(lock);
  guard.unlock();
  if (here || lock.range.mode() == LockMode::none) return done(here);

  const auto request = make_lock_request(lock.inode, lock.family, {lock.range}, 0);
  request->test = true;
  link_.send(*request,
             [inode = lock.inode, done = std::move(done)](Result<wire::LockReplyT> reply) mutable {
               done(reply ? outcome_of(*reply, inode) : fail(reply.error()));
             });
}

bool Locks::would_weaken(const Lock& lock, LockMode mode) const {
  Lock probe = lock;
  probe.range.mutate_mode(std::max(mode, lock.range.mode()));
  const std::lock_guard guard(mutex_);
  const auto found = entries_.find({lock.inode, lock.family});
  return found != entries_.end() && found->second.table.would_weaken(probe);
}

Duration Locks::courtesy_for(const Lock& lock) const {
  const std::lock_guard guard(mutex_);
  const auto found = entries_.find({lock.inode, lock.family});
  if (found == entries_.end()) return 0s;
  const Entry& entry = found->second;
  if (!entry.freed_at || *entry.freed_at - entry.streak_since < max_streak) return 0s;
  return std::max<Duration>(*entry.freed_at + courtesy_gap - link_.uptime(), 0s);
}

bool Locks::may_be_closing(const Obstacle& obstacle) const {
  return obstacle.closed_at && link_.uptime() - *obstacle.closed_at < max_release_lag;
}

bool Locks::on_close(InodeId inode, LockHandle handle, LockOwner owner) {
  Guard guard(mutex_);
  bool had_locks = false;
  for (const LockFamily family : {LockFamily::fcntl, LockFamily::flock}) {
    const auto found = entries_.find({inode, family});
    if (found == entries_.end()) continue;
    Entry& entry = found->second;
    const Lock unlock = unlock_all(inode, family, owner);
    if (family == LockFamily::fcntl && entry.table.would_weaken(unlock)) {
      had_locks = give_up(guard, entry, unlock).has_value();
    }
    entry.table.note_close(handle, link_.uptime());
  }
  return had_locks;
}

bool Locks::on_release(InodeId inode, LockHandle handle) {
  Guard guard(mutex_);
  bool had_locks = false;
  for (const LockFamily family : {LockFamily::fcntl, LockFamily::flock}) {
    const auto found = entries_.find({inode, family});
    if (found == entries_.end()) continue;
    for (const LockOwner owner : found->second.table.owners_through(handle)) {
      had_locks |= give_up(guard, found->second, unlock_all(inode, family, owner)).has_value();
    }
  }
  lost_handles_.erase(handle);
  return had_locks;
}

// Forgets files with no locks, and tells the store of unlocks that it missed.
void Locks::tidy() {
  std::vector<std::pair<Key, Entry*>> behind;
  Guard guard(mutex_);
  const Duration now = link_.uptime();
  for (auto next = entries_.begin(); next != entries_.end();) {
    const auto position = next++;
    Entry& entry = position->second;
    if (entry.busy || entry.users > 0) continue;
    if (entry.needs_trim) {
      entry.busy = true;
      behind.emplace_back(position->first, &entry);
    } else if (entry.table.empty() && now - entry.freed_at.value_or(0s) > courtesy_gap) {
      entries_.erase(position);
    }
  }
  guard.unlock();
  for (const auto& [key, entry] : behind) {
    trim(key, *entry, [this, entry](const Result<>&) {
      const std::lock_guard trimmed(mutex_);
      end_turn(*entry);
    });
  }
}

}  // namespace spate::client
