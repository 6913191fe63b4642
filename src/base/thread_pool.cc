#include "base/thread_pool.h"

#include <pthread.h>

#include <csignal>

namespace spate {

std::thread start_thread(const std::string& name, Task body) {
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_BLOCK, &blocked, &previous);
  std::thread thread([name = name.substr(0, 15), body = std::move(body)]() mutable {
    pthread_setname_np(pthread_self(), name.c_str());
    body();
  });
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return thread;
}

ThreadPool::ThreadPool(std::string name, size_t max_threads)
    : name_(std::move(name)), max_threads_(max_threads) {}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    idle_.clear();
  }
  for (Worker& worker : workers_) worker.roused.notify_one();
  for (Worker& worker : workers_) worker.thread.join();
}

void ThreadPool::post(Task task, const void* owner) {
  std::unique_lock lock(mutex_);
  std::list<Task>& queue = tasks_[owner];
  if (queue.empty()) turns_.push_back(owner);
  queue.push_back(std::move(task));
  if (!idle_.empty()) {
    Worker& worker = *idle_.back();
    idle_.pop_back();
    worker.is_idle = false;
    lock.unlock();
    worker.roused.notify_one();
  } else if (!stopping_ && workers_.size() < max_threads_) {
    Worker& worker = workers_.emplace_back();
    worker.thread = start_thread(name_, [this, &worker] { work(worker); });
  }
}

Task ThreadPool::take_turn() {
  const auto queue = tasks_.find(turns_.front());
  turns_.pop_front();
  Task task = std::move(queue->second.front());
  queue->second.pop_front();
  if (queue->second.empty()) {
    tasks_.erase(queue);
  } else {
    turns_.push_back(queue->first);
  }
  return task;
}

void ThreadPool::work(Worker& worker) {
  std::unique_lock lock(mutex_);
  while (!turns_.empty() || !stopping_) {
    if (turns_.empty()) {
      worker.is_idle = true;
      idle_.push_back(&worker);
      worker.roused.wait(lock, [&] { return stopping_ || !worker.is_idle; });
      continue;
    }
    Task task = take_turn();
    lock.unlock();
    task();
    task = nullptr;
    lock.lock();
  }
}

}  // namespace spate
