// The flock and fcntl locks that this client holds. It settles conflicts between its own processes,
// and keeps the union of their locks in the store. Thread-safe. Calls without a callback may block,
// but never wait for a lock to be given up.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "client/lock_link.h"
#include "client/lock_table.h"

namespace spate::client {

class Locks {
 public:
  // No obstacle means that the lock was, or could be, taken.
  using Outcome = std::optional<Obstacle>;

  // Other clients poll, and would never find a lock free that this one takes again at once. So
  // after `max_streak` of that, it leaves a gap.
  static constexpr Duration max_streak = 500ms;
  static constexpr Duration courtesy_gap = 25ms;

  // `deadline` is as in Options.
  Locks(LockLink& link, Duration deadline) : link_(link), deadline_(deadline) {}

  // Takes, changes or gives up a lock. The file's writes are published before anything is given up,
  // and its attributes are fetched after anything is gained.
  Result<Outcome> set(const Lock& lock);
  // Changes nothing. The callback may run inside the call.
  void test(const Lock& lock, Callback<Outcome> done);
  // Whether set() would give up or downgrade a lock of a stronger mode than `mode`.
  bool would_weaken(const Lock& lock, wire::LockMode mode) const;
  // How long a request that can wait should do so, to let other clients have their turn.
  Duration courtesy_for(const Lock& lock) const;
  // Whether the obstacle's handle may be closed for good, with word of that still on its way.
  bool may_be_closing(const Obstacle& obstacle) const;

  // A descriptor of the handle is closed: gives up the owner's fcntl locks. Says if it had any.
  bool on_close(InodeId inode, LockHandle handle, LockOwner owner);
  // The handle is gone: gives up all that was taken through it. Says if there was anything.
  bool on_release(InodeId inode, LockHandle handle);

  // These wait while it is in doubt whether this client's locks on the file still hold.
  // EIO if the handle held a lock that was lost.
  Result<> check(InodeId inode, LockHandle handle);
  // EIO for a write that was buffered under a lock since lost. The callback may run inside the
  // call.
  void when_safe_to_write(InodeId inode, Callback<> done);

  // As check(), but never waits. Once it fails, the file's writes so far are or have been dropped.
  Result<> check_not_lost(InodeId inode, LockHandle handle) const;

  // To be called after every attempt to renew the lease.
  void on_renewal(std::optional<LeaseTerm> term);
  // `listener` hears of each file whose locks are lost. It must neither block nor call back in.
  void set_loss_listener(std::function<void(InodeId)> listener);

 private:
  using Key = std::pair<InodeId, wire::LockFamily>;
  using Guard = std::unique_lock<std::mutex>;

  // The store always has at least what `table` has: it gains first, and loses last.
  struct Entry {
    LockTable table;
    // What the store has, if that is known.
    std::optional<wire::LockRanges> stored = wire::LockRanges{};
    // The store may have more than the table.
    bool needs_trim = false;
    // It could yet take effect, so no other request is sent until it has been answered.
    std::shared_ptr<wire::LockRequestT> unanswered;
    // Someone has the turn, which is needed to add to the table or to change the store.
    bool busy = false;
    // Calls that refer to the entry while they do not hold the mutex.
    size_t users = 0;
    // When a lock was given up, if none has been asked for since.
    std::optional<Duration> freed_at = 0s;
    // Since when locks have been asked for with no gap.
    Duration streak_since{};
  };

  struct HeldWrite {
    InodeId inode;
    Duration since;
    Callback<> done;
  };

  bool holds(InodeId inode) const;
  bool is_in_doubt(InodeId inode) const;
  Result<> check(Guard& guard, InodeId inode, LockHandle handle);
  Result<> make_room(InodeId inode) const;

  Result<> take_turn(Guard& guard, Entry& entry);
  void end_turn(Entry& entry);
  Result<Outcome> take(Guard& guard, Entry& entry, const Lock& lock);
  Result<wire::LockReplyT> gain(Guard& guard, Entry& entry, const Lock& lock);
  Result<> give_up(Guard& guard, Entry& entry, const Lock& lock);
  void publish_writes(Guard& guard, InodeId inode);
  void trim_and_wait(Guard& guard, const Key& key, Entry& entry);

  // These need the turn, and are called without the mutex.
  void trim(const Key& key, Entry& entry, Callback<> done);
  void store(Entry& entry, std::shared_ptr<wire::LockRequestT> request,
             Callback<wire::LockReplyT> done);

  std::set<InodeId> lose_all();
  void drop_writes(InodeId inode);
  void resume_writes();
  void tidy();

  LockLink& link_;
  const Duration deadline_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  LeaseTerm term_;
  std::map<Key, Entry> entries_;
  std::set<LockHandle> lost_handles_;
  // Files whose buffered writes are being failed, since they were made under locks now lost.
  std::multiset<InodeId> dropping_;
  // The memory budget bounds these.
  std::vector<HeldWrite> held_writes_;
  std::function<void(InodeId)> loss_listener_;
};

}  // namespace spate::client
