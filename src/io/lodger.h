// Something that uses a host's space only for as long as a disk beside it has no need of that.
#pragma once

#include <cstdint>

#include "base/result.h"

namespace spate::io {

// It belongs to the disk's Scheduler.
class Lodger {
 public:
  virtual ~Lodger() = default;

  virtual uint64_t held_bytes() const = 0;
  // Calls back, perhaps inside the call, once the host can give so much or no more can be freed.
  virtual void make_way(uint64_t bytes, Task done) = 0;
};

}  // namespace spate::io
