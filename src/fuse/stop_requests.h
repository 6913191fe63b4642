// Runs the loop until the mount is unmounted or the process is told to stop. libfuse's own
// signal handlers end the loop at once, but what the kernel still holds can only be fetched from it
// while requests are served.
#pragma once

#include <csignal>
#include <functional>
#include <map>

#include "fuse/request_loop.h"

namespace spate::fuse {

// Catches SIGINT, SIGTERM and SIGHUP while it lives, unless they are ignored. One at a time.
class StopRequests {
 public:
  StopRequests();
  StopRequests(const StopRequests&) = delete;
  StopRequests& operator=(const StopRequests&) = delete;
  ~StopRequests();

  // After a signal, calls `before_stopping` on another thread and then ends the loop. Returns what
  // the loop does.
  Result<> serve(RequestLoop& loop, const std::function<void()>& before_stopping);

 private:
  void handle(int signal, void (*handler)(int));

  std::map<int, struct sigaction> replaced_;
};

}  // namespace spate::fuse
