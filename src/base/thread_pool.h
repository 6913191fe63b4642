// Threads for work that blocks. Thread-safe. Its users bound how much they queue.
#pragma once

#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include "base/result.h"

namespace spate {

// Starts a thread that has a name (at most 15 bytes are kept) and takes no asynchronous signals,
// which belong to the application or to main().
std::thread start_thread(const std::string& name, Task body);

class ThreadPool {
 public:
  // Threads start as they are needed, up to `max_threads`.
  ThreadPool(std::string name, size_t max_threads);
  // Finishes every task already posted.
  ~ThreadPool();

  // One owner's tasks start in order, and owners take turns.
  void post(Task task, const void* owner = nullptr);

 private:
  struct Worker {
    std::thread thread;
    std::condition_variable roused;
    bool is_idle = false;
  };

  void work(Worker& worker);
  Task take_turn();

  const std::string name_;
  const size_t max_threads_;
  std::mutex mutex_;
  std::unordered_map<const void*, std::list<Task>> tasks_;
  std::deque<const void*> turns_;  // Each owner in `tasks_`, once.
  std::list<Worker> workers_;
  // The last to fall idle is the first to be woken, since its stack and caches are warm.
  std::vector<Worker*> idle_;
  bool stopping_ = false;
};

}  // namespace spate
