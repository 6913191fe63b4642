// The two ways in which a FileDisk gets its reads, writes and syncs carried out.
#pragma once

#include <sys/uio.h>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "io/event_loop.h"
#include "io/segment_files.h"

namespace spate::io {

// What remains to be done of one read, write or sync of one file.
struct FileOperation {
  enum class Kind { read, write, sync };

  Kind kind = Kind::sync;
  const SegmentFile* file = nullptr;
  uint64_t offset = 0;
  Buffer into;                // Of a read.
  std::vector<Buffer> parts;  // Of a write.
  std::vector<iovec> vectors;
  Callback<> done;

  // As many of the parts as one system call takes. Valid until the next call.
  std::span<const iovec> gather();
  // Takes a system call's byte count or negated errno. Returns nothing if another call is needed.
  std::optional<Result<>> advance(int64_t outcome);
};

// Carries it out on this thread, and leaves its callback uncalled.
Result<> run_blocking(FileOperation operation);

// Belongs to one loop. Its destructor waits for what the kernel has been given.
class DiskEngine {
 public:
  virtual ~DiskEngine() = default;
  virtual void start(FileOperation operation) = 0;
};

// Fails where io_uring is forbidden or too old.
Result<std::unique_ptr<DiskEngine>> make_uring_engine(EventLoop& loop);
std::unique_ptr<DiskEngine> make_thread_engine(Scheduler& scheduler);

}  // namespace spate::io
