#include "fuse/stop_requests.h"

#include <semaphore.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <thread>

namespace spate::fuse {
namespace {

// Posted by a signal, on any thread, or by the end of the loop.
sem_t stop_wanted;

void on_stop_signal(int) {
  const int saved = errno;
  sem_post(&stop_wanted);
  errno = saved;
}

void catch_signal(int signal, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  sigaction(signal, &action, nullptr);
}

}  // namespace

StopRequests::StopRequests() {
  sem_init(&stop_wanted, 0, 0);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction current{};
    sigaction(signal, nullptr, &current);
    if (current.sa_handler != SIG_IGN) catch_signal(signal, on_stop_signal);
  }
  catch_signal(SIGPIPE, [](int) {});
}

Result<> StopRequests::serve(RequestLoop& loop, const std::function<void()>& before_stopping) {
  std::atomic<bool> ended = false;
  const std::jthread stopper([&] {
    while (sem_wait(&stop_wanted) != 0) {
    }
    if (ended) return;
    before_stopping();
    loop.stop();
  });
  Result<> served = loop.run();
  ended = true;
  sem_post(&stop_wanted);
  return served;
}

}  // namespace spate::fuse
