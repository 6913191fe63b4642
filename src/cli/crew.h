// Threads that walk a tree together, in bounded memory.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

#include "base/thread_pool.h"

namespace spate::cli {

// Thread-safe.
class Crew {
 public:
  // Small files wait on syncs rather than on cores, and many in flight share each sync.
  static constexpr size_t threads = 32;

  // Queues `task`; or, if plenty is waiting already, runs it here and now. So a task may add any
  // number of others, without a deadlock or a queue as long as the tree.
  void run(Task task);

  // Waits for every task, those added meanwhile too. Not from a task.
  void wait();

 private:
  std::mutex mutex_;
  std::condition_variable idle_;
  size_t unfinished_ = 0;
  ThreadPool pool_{"crew", threads};
};

// Runs a task when its last copy goes: give one to the work on each entry of a directory, and the
// directory's own turn comes after them all.
using Afterwards = std::shared_ptr<void>;
Afterwards afterwards(Task task);

}  // namespace spate::cli
