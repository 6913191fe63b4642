// The real JournalFile. Every block of it is written when it is made, so that a later write changes
// nothing of the host file system's own, and costs one transfer and one flush.
#pragma once

#include <memory>
#include <string>

#include "base/units.h"
#include "io/event_loop.h"
#include "io/journal_file.h"

namespace spate::io {

struct DirectJournalOptions {
  std::string folder;
  // Whether to make a new journal, in place of any that is there.
  bool create = false;
  // Where the kernel forbids io_uring, threads are used whatever this says.
  bool use_io_uring = true;
};

// ENOENT or EBADMSG if one of its files is missing or damaged. Call it from any thread. A journal
// that has never been written may be destroyed while `loop` runs.
Result<std::unique_ptr<JournalFile>> open_direct_journal(EventLoop& loop,
                                                         const DirectJournalOptions& options);

}  // namespace spate::io
