#include "fuse/stop_requests.h"

#include <pthread.h>
#include <semaphore.h>

#include <cerrno>
#include <future>
#include <thread>

#include "base/units.h"

namespace spate::fuse {
namespace {

// Posted by a signal, on any thread, or by the end of the loop.
sem_t stop_wanted;

void on_stop_signal(int) {
  const int saved = errno;
  sem_post(&stop_wanted);
  errno = saved;
}

}  // namespace

StopRequests::StopRequests() {
  sem_init(&stop_wanted, 0, 0);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction current{};
    sigaction(signal, nullptr, &current);
    if (current.sa_handler != SIG_IGN) handle(signal, on_stop_signal);
  }
  handle(SIGPIPE, [](int) {});
}

StopRequests::~StopRequests() {
  for (const auto& [signal, action] : replaced_) sigaction(signal, &action, nullptr);
}

void StopRequests::handle(int signal, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  sigaction(signal, &action, &replaced_[signal]);
}

int StopRequests::serve(fuse_session& session, fuse_loop_config& threads,
                        const std::function<void()>& before_stopping) {
  std::promise<void> ended;
  const std::jthread stopper([&, loop = pthread_self(), end = ended.get_future()] {
    while (sem_wait(&stop_wanted) != 0) {
    }
    if (end.wait_for(0s) == std::future_status::ready) return;
    before_stopping();
    fuse_session_exit(&session);
    // The loop notices only when a signal interrupts its wait, which it may not have begun yet.
    while (end.wait_for(10ms) != std::future_status::ready) pthread_kill(loop, SIGPIPE);
  });
  const int ending = fuse_session_loop_mt(&session, &threads);
  ended.set_value();
  sem_post(&stop_wanted);
  return ending;
}

}  // namespace spate::fuse
