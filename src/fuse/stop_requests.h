// Runs the loop until the mount is unmounted or the process is told to stop. libfuse's own
// signal handlers end the loop at once, but what the kernel still holds can only be fetched from it
// while requests are served.
#pragma once

#include <functional>

#include "fuse/request_loop.h"

namespace spate::fuse {

// Catches SIGINT, SIGTERM and SIGHUP, unless they are ignored. They stay caught afterwards, so that
// one which follows an unmount does not end the process before it has given back its lease. One at
// a time.
class StopRequests {
 public:
  StopRequests();
  StopRequests(const StopRequests&) = delete;
  StopRequests& operator=(const StopRequests&) = delete;

  // After a signal, calls `before_stopping` on another thread and then ends the loop. Returns what
  // the loop does.
  Result<> serve(RequestLoop& loop, const std::function<void()>& before_stopping);
};

}  // namespace spate::fuse
