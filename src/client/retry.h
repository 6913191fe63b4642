// The patience of one operation: how long each attempt may take, how long to pause between them,
// and when to give up.
#pragma once

#include <algorithm>

#include "base/random.h"
#include "base/result.h"
#include "base/units.h"

namespace spate::client {

class Retry {
 public:
  Retry() = default;
  Retry(TimePoint now, Duration patience) : patience_(patience), deadline_(now + patience) {}

  // `first` at first, and longer after each pause, in case the server is only slow.
  Duration attempt_timeout(TimePoint now, Duration first) const;

  // How long to pause after `failure`, with jitter so that clients do not return together. Past the
  // deadline, fails with EIO.
  Result<Duration> pause_after(const Error& failure, TimePoint now, Random& random);

 private:
  Duration patience_{};
  TimePoint deadline_;
  unsigned pauses_ = 0;
};

// The error as an application should see it: the protocol's own codes become EIO.
Error for_application(Error error);

}  // namespace spate::client
