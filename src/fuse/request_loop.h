// The threads that take the kernel's requests. The kernel wakes a sleeping reader for every
// request, which costs more than most handlers do. So only a few threads are on duty, and under
// load they never sleep. One that is about to block gives its post to a spare, and one that blocks
// without warning is replaced within a few milliseconds.
#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "base/result.h"
#include "fuse/libfuse.h"

namespace spate::fuse {

class RequestLoop {
 public:
  explicit RequestLoop(fuse_session& session) : session_(session) {}

  // Serves until the file system is unmounted or stop() is called, and waits for the handlers that
  // are running. SIGPIPE must have a handler that lets it interrupt a system call.
  Result<> run();
  // From any thread.
  void stop() { end(0); }

  // For a handler that is about to block. This is done for it, unless its request is among those of
  // is_usually_quick(). On any other thread it has no effect.
  static void step_aside();

 private:
  struct Worker {
    RequestLoop& loop;
    std::thread thread;
    // Rises as each request begins and ends, and so is odd during one.
    std::atomic<uint64_t> steps = 0;
    uint64_t steps_at_last_look = 0;
    std::atomic<bool> on_duty = false;
    bool ended = false;
  };

  void work(Worker& worker);
  bool wait_for_duty(Worker& worker);
  void handle(Worker& worker, const fuse_buf& request);
  void end(int error);

  // These need the mutex.
  void hire();
  void relieve(Worker& worker);
  bool relieve_stuck();

  static thread_local Worker* this_worker;

  fuse_session& session_;
  std::mutex mutex_;
  std::list<Worker> workers_;
  size_t vacancies_ = 0;
  size_t spares_ = 0;
  std::condition_variable vacant_;
  // The thread in run() looks for stuck workers, but only while there are requests.
  std::atomic<bool> watching_ = false;
  std::condition_variable watcher_;
  std::atomic<bool> ending_ = false;
  int error_ = 0;
};

}  // namespace spate::fuse
