// The real Disk: segment files in a folder, read and written directly through io_uring or threads.
#pragma once

#include <memory>
#include <string>

#include "base/units.h"
#include "io/disk.h"
#include "io/event_loop.h"
#include "io/lodger.h"

namespace spate::io {

class FileDisk : public Disk {
 public:
  struct Options {
    std::string folder;
    // Whether to make the first segment file if it is missing.
    bool create = false;
    // Where the kernel forbids io_uring, threads are used whatever this says.
    bool use_io_uring = true;
    // Part of the stored format. Well under ext4's limit of 16 TiB a file.
    uint64_t segment_bytes = 256 * gib;
    // If set, what it holds counts as room, and it makes way for each reservation.
    Lodger* lodger = nullptr;
  };

  // Call it from any thread. A disk that has never been used may be destroyed while `loop` runs.
  static Result<std::unique_ptr<FileDisk>> open(EventLoop& loop, const Options& options);

  // For the log, such as "io_uring, direct".
  virtual std::string method() const = 0;
};

}  // namespace spate::io
