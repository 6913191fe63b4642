#include "fuse/lock_waits.h"

#include <algorithm>
#include <cerrno>

#include "fuse/operations.h"

namespace spate::fuse {
namespace {

using wire::LockMode;

constexpr size_t lock_threads = 32;
constexpr size_t max_lock_waiters = 16'384;
// A lone waiter polls this often. Those on one file share the rate, down to `max_poll_interval`.
constexpr Duration first_poll_interval = 2ms;
constexpr Duration steady_poll_interval = 100ms;
constexpr Duration max_poll_interval = 2s;
// For a request that may not wait, behind a handle whose release may be on its way. It goes on
// until it has reached both, so that a slow machine gets as many looks as a fast one.
constexpr Duration last_release_poll_interval = 32ms;
constexpr Duration wait_for_release = 100ms;
constexpr unsigned max_deadlock_length = 16;

std::unexpected<Error> fail_as_ended() { return fail(ENOLCK, "the mount is ending"); }
std::unexpected<Error> fail_as_interrupted() { return fail(EINTR, "the wait was interrupted"); }

bool may_free(const client::Locks& locks, client::Lock lock) {
  if (lock.range.mode() == LockMode::none) return true;
  // A conversion that is refused gives up the old lock.
  if (lock.family == wire::LockFamily::flock) lock.range.mutate_mode(LockMode::none);
  return locks.would_weaken(lock, LockMode::none);
}

// Of a holder on another mount nothing is known. Most fcntl locks end before close() returns, and
// databases try for them often, so only flock is given the benefit of the doubt. Nor does the
// kernel report the closing of a sealed file, ahead of its release.
bool may_be_ending(Mount& mount, const client::Lock& wanted, const client::Obstacle& obstacle) {
  if (mount.kernel_cache.seal_of(wanted.inode) != SealId::none) return true;
  return obstacle.owner ? mount.client.locks().may_be_closing(obstacle)
                        : wanted.family == wire::LockFamily::flock;
}

struct flock to_flock(const client::Locks::Outcome& obstacle) {
  if (!obstacle) return {.l_type = F_UNLCK};
  const wire::LockRange& range = obstacle->range;
  const bool has_end = range.last() != wire::last_lock_offset;
  return {.l_type = static_cast<short>(range.mode() == LockMode::shared ? F_RDLCK : F_WRLCK),
          .l_whence = SEEK_SET,
          .l_start = static_cast<off_t>(range.first()),
          .l_len = static_cast<off_t>(has_end ? range.last() - range.first() + 1 : 0),
          .l_pid = obstacle->pid};
}

}  // namespace

LockWaits::LockWaits(Mount& mount)
    : mount_(mount), locks_(mount.client.locks()), workers_("spate-lock", lock_threads) {
  // The listener is called under the mutex of the locks, which is taken after ours.
  locks_.set_loss_listener([this](InodeId inode) { timers_.post([=, this] { on_loss(inode); }); });
}

LockWaits::~LockWaits() {
  locks_.set_loss_listener(nullptr);
  end();
  timers_.stop();
}

void LockWaits::set(fuse_req_t request, const client::Lock& lock, bool may_wait) {
  mount_.kernel_cache.on_lock(lock.inode);
  const bool unlocks = lock.range.mode() == LockMode::none;
  const auto waiter = std::make_shared<Waiter>(request, lock, may_wait && !unlocks, timers_.now());
  std::unique_lock guard(mutex_);
  if (ended_ || by_request_.size() >= max_lock_waiters) {
    guard.unlock();
    if (!unlocks) return reply_error(request, {ENOLCK});
    const Outcome outcome = locks_.set(lock);
    wake(lock.inode);
    return reply_status(request, outcome ? Result<>() : fail(outcome.error()));
  }
  by_request_[request] = waiter;
  by_inode_[lock.inode].push_back(waiter);
  guard.unlock();
  // This may call back at once. Nothing answers a waiter that is trying, so the request stays.
  fuse_req_interrupt_func(request, on_interrupt, this);
  guard.lock();
  if (waiter->may_wait && waiter->interrupted) return finish(waiter, fail_as_interrupted());
  try_in_turn(waiter);
}

void LockWaits::test(fuse_req_t request, const client::Lock& lock) {
  {
    const std::lock_guard guard(mutex_);
    if (ended_) return reply_error(request, fail_as_ended().error());
    ++under_way_;
  }
  locks_.test(lock, [this, request](const Outcome& outcome) {
    if (outcome) {
      const struct flock answer = to_flock(*outcome);
      fuse_reply_lock(request, &answer);
    } else {
      reply_error(request, outcome.error());
    }
    const std::lock_guard guard(mutex_);
    if (--under_way_ == 0) idle_.notify_all();
  });
}

// One that is trying is left to finish: if it gets the lock, its caller must be told so.
void LockWaits::on_interrupt(fuse_req_t request, void* waits) {
  auto& self = *static_cast<LockWaits*>(waits);
  const std::lock_guard guard(self.mutex_);
  const auto found = self.by_request_.find(request);
  if (found == self.by_request_.end()) return;
  const WaiterPtr waiter = found->second;
  waiter->interrupted = true;
  if (waiter->may_wait && waiter->step != Step::trying) self.finish(waiter, fail_as_interrupted());
}

// Without its pages, the kernel has to ask before it reads, and so hears of the loss.
void LockWaits::on_loss(InodeId inode) {
  const std::lock_guard guard(mutex_);
  if (ended_) return;
  wake_locked(inode, nullptr);
  run_on_worker([this, inode] {
    mount_.kernel_cache.on_lost_write(inode);
    fuse_lowlevel_notify_inval_inode(mount_.session, raw(inode), 0, 0);
  });
}

void LockWaits::run_on_worker(Task task) {
  ++under_way_;
  workers_.post([this, task = std::move(task)]() mutable {
    task();
    const std::lock_guard guard(mutex_);
    if (--under_way_ == 0) idle_.notify_all();
  });
}

LockWaits::Outcome LockWaits::apply(const client::Lock& lock) {
  if (locks_.would_weaken(lock, LockMode::shared)) fetch_dirty_pages(mount_, lock.inode);
  Outcome outcome = locks_.set(lock);
  if (outcome && !*outcome && lock.range.mode() != LockMode::none) {
    if (const auto file = mount_.client.find_open(lock.inode)) {
      refresh_kernel_cache(mount_, file->inode());
    }
  }
  return outcome;
}

void LockWaits::try_in_turn(const WaiterPtr& waiter) {
  const Duration pause = waiter->may_wait ? locks_.courtesy_for(waiter->lock) : 0s;
  pause > 0s ? rest(waiter, pause, &LockWaits::try_in_turn) : try_now(waiter);
}

void LockWaits::try_now(const WaiterPtr& waiter) {
  waiter->step = Step::trying;
  ++waiter->steps;
  waiter->woken = false;
  waiter->blocked_by.reset();
  run_on_worker([this, waiter] {
    const bool frees = may_free(locks_, waiter->lock);
    const Outcome outcome = apply(waiter->lock);
    // A refused fcntl request changes nothing. If it woke others, two could wake each other for
    // ever.
    const bool is_unchanged = outcome && *outcome && waiter->lock.family == wire::LockFamily::fcntl;
    const std::lock_guard guard(mutex_);
    if (frees && !is_unchanged) wake_locked(waiter->lock.inode, waiter.get());
    on_tried(waiter, outcome);
  });
}

void LockWaits::on_tried(const WaiterPtr& waiter, const Outcome& outcome) {
  if (!outcome) return finish(waiter, fail(outcome.error()));
  if (!*outcome) return finish(waiter, {});
  if (ended_) return finish(waiter, fail_as_ended());
  if (!waiter->may_wait) {
    const bool is_recent = timers_.now() - waiter->since < wait_for_release;
    return is_recent && waiter->woken ? try_now(waiter) : wait_behind(waiter, **outcome);
  }
  if (waiter->interrupted) return finish(waiter, fail_as_interrupted());
  waiter->woken ? try_in_turn(waiter) : wait_behind(waiter, **outcome);
}

void LockWaits::wait_behind(const WaiterPtr& waiter, const client::Obstacle& obstacle) {
  if (!waiter->may_wait) {
    const bool has_waited = waiter->backoff == last_release_poll_interval &&
                            timers_.now() - waiter->since >= wait_for_release;
    if (has_waited || !may_be_ending(mount_, waiter->lock, obstacle)) {
      return finish(waiter, fail(EAGAIN, "the file is locked"));
    }
    waiter->backoff =
        std::clamp(2 * waiter->backoff, first_poll_interval, last_release_poll_interval);
    return rest(waiter, waiter->backoff, &LockWaits::poll);
  }
  if (obstacle.owner) {
    if (waiter->lock.family == wire::LockFamily::fcntl) {
      if (would_deadlock(waiter->lock.owner, *obstacle.owner)) {
        return finish(waiter, fail(EDEADLK, "the lock's holder is waiting for the caller"));
      }
      waiter->blocked_by = obstacle.owner;
    }
    waiter->step = Step::resting;
    ++waiter->steps;
    return;
  }
  const Duration ceiling = std::min<Duration>(
      steady_poll_interval * std::ssize(by_inode_.at(waiter->lock.inode)), max_poll_interval);
  waiter->backoff = std::clamp(2 * waiter->backoff, first_poll_interval, ceiling);
  const Duration half = waiter->backoff / 2;
  rest(waiter, half + Duration(random_.below(half.count())), &LockWaits::poll);
}

void LockWaits::rest(const WaiterPtr& waiter, Duration pause, Action next) {
  waiter->step = Step::resting;
  timers_.post_after(pause, [this, waiter, next, steps = ++waiter->steps] {
    const std::lock_guard guard(mutex_);
    if (waiter->steps == steps) (this->*next)(waiter);
  });
}

void LockWaits::poll(const WaiterPtr& waiter) {
  waiter->step = Step::polling;
  ++under_way_;
  // From a task of its own, since the answer may come inside the call.
  timers_.post([this, waiter, steps = ++waiter->steps] {
    locks_.test(waiter->lock, [this, waiter, steps](const Outcome& outcome) {
      const std::lock_guard guard(mutex_);
      if (waiter->steps == steps) {
        if (!outcome) {
          finish(waiter, fail(outcome.error()));
        } else {
          *outcome ? wait_behind(waiter, **outcome) : try_in_turn(waiter);
        }
      }
      if (--under_way_ == 0) idle_.notify_all();
    });
  });
}

void LockWaits::wake(InodeId inode) {
  const std::lock_guard guard(mutex_);
  wake_locked(inode, nullptr);
}

void LockWaits::wake_locked(InodeId inode, const Waiter* except) {
  const auto found = by_inode_.find(inode);
  if (found == by_inode_.end()) return;
  for (const WaiterPtr& waiter : found->second) {
    if (waiter.get() == except) continue;
    waiter->blocked_by.reset();
    if (waiter->step == Step::trying) {
      waiter->woken = true;
    } else {
      try_in_turn(waiter);
    }
  }
}

bool LockWaits::would_deadlock(client::LockOwner owner, client::LockOwner holder) const {
  for (unsigned length = 0; length < max_deadlock_length; ++length) {
    const auto next = std::ranges::find_if(by_request_, [&](const auto& entry) {
      return entry.second->lock.owner == holder && entry.second->blocked_by;
    });
    if (next == by_request_.end()) return false;
    holder = *next->second->blocked_by;
    if (holder == owner) return true;
  }
  return false;
}

void LockWaits::finish(const WaiterPtr& waiter, const Result<>& result) {
  ++waiter->steps;
  by_request_.erase(waiter->request);
  const auto queue = by_inode_.find(waiter->lock.inode);
  std::erase(queue->second, waiter);
  if (queue->second.empty()) by_inode_.erase(queue);
  reply_status(waiter->request, result);
  if (by_request_.empty()) idle_.notify_all();
}

void LockWaits::end() {
  std::unique_lock guard(mutex_);
  ended_ = true;
  for (const auto& [request, waiter] : std::map(by_request_)) {
    if (waiter->step != Step::trying) finish(waiter, fail_as_ended());
  }
  idle_.wait(guard, [this] { return by_request_.empty() && under_way_ == 0; });
}

}  // namespace spate::fuse
