// Threads for work that blocks. Thread-safe. Its users bound how much they queue.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/result.h"

namespace spate {

// Starts a thread that has a name (at most 15 bytes are kept) and takes no asynchronous signals,
// which belong to the application or to main().
std::thread start_thread(const std::string& name, Task body);

class ThreadPool {
 public:
  // Threads start as they are needed, up to `max_threads`. With one, tasks run in order.
  ThreadPool(std::string name, size_t max_threads);
  // Finishes every task already posted.
  ~ThreadPool();

  void post(Task task);

 private:
  void work();

  const std::string name_;
  const size_t max_threads_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<Task> tasks_;
  std::vector<std::thread> threads_;
  size_t idle_threads_ = 0;
  bool stopping_ = false;
};

}  // namespace spate
