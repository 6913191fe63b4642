// Carries the kernel's requests for locks from their arrival to their answer. None holds a thread
// of libfuse, not even briefly: dropping pages waits for requests that need those threads.
// Thread-safe.
#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>

#include "base/random.h"
#include "base/thread_pool.h"
#include "client/locks.h"
#include "fuse/libfuse.h"
#include "io/event_loop.h"

namespace spate::fuse {

struct Mount;

class LockWaits {
 public:
  explicit LockWaits(Mount& mount);
  ~LockWaits();

  // These answer the request, sooner or later.
  void set(fuse_req_t request, const client::Lock& lock, bool may_wait);
  void test(fuse_req_t request, const client::Lock& lock);

  // A lock on the file was given up in this mount.
  void wake(InodeId inode);
  // Returns once every request has been answered. Later ones can only give locks up.
  void end();

 private:
  enum class Step { resting, polling, trying };

  struct Waiter {
    fuse_req_t request;
    client::Lock lock;
    bool may_wait;
    TimePoint since;
    Step step = Step::trying;
    // Rises with each step, which makes timers and polls of earlier ones void.
    uint64_t steps = 0;
    Duration backoff{};
    std::optional<client::LockOwner> blocked_by;
    // What happened while it was trying.
    bool woken = false;
    bool interrupted = false;
  };
  using WaiterPtr = std::shared_ptr<Waiter>;
  using Outcome = Result<client::Locks::Outcome>;
  using Action = void (LockWaits::*)(const WaiterPtr&);

  static void on_interrupt(fuse_req_t request, void* waits);
  void on_loss(InodeId inode);
  Outcome apply(const client::Lock& lock);
  void run_on_worker(Task task);

  // These need the mutex.
  void try_in_turn(const WaiterPtr& waiter);
  void try_now(const WaiterPtr& waiter);
  void on_tried(const WaiterPtr& waiter, const Outcome& outcome);
  void poll(const WaiterPtr& waiter);
  void wait_behind(const WaiterPtr& waiter, const client::Obstacle& obstacle);
  void rest(const WaiterPtr& waiter, Duration pause, Action next);
  void wake_locked(InodeId inode, const Waiter* except);
  bool would_deadlock(client::LockOwner owner, client::LockOwner holder) const;
  void finish(const WaiterPtr& waiter, const Result<>& result);

  Mount& mount_;
  client::Locks& locks_;

  std::mutex mutex_;
  std::condition_variable idle_;
  std::map<fuse_req_t, WaiterPtr> by_request_;
  std::map<InodeId, std::vector<WaiterPtr>> by_inode_;
  // Tasks and callbacks that will yet touch this object.
  size_t under_way_ = 0;
  bool ended_ = false;
  Random random_{unique_id()};

  io::EventLoop timers_{"spate-lock-wait"};
  ThreadPool workers_;
};

}  // namespace spate::fuse
