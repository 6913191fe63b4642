// The threads whose open was sent back with ESTALE, for the kernel to look the name up again.
//
// The kernel comes to an inode by a cached name, which another client may since have removed or
// replaced. It retries an open only once, so the second must pass even if the file has just lost
// its name too: the name was good during this very call, or the caller came through /proc/self/fd.
// Thread-safe.
#pragma once

#include <sys/types.h>

#include <map>
#include <mutex>

#include "wire/meta.h"

namespace spate::fuse {

class Reopenings {
 public:
  // Whether the open may go on. If not, it is to be sent back.
  bool admit(pid_t thread, InodeId inode, bool has_name) {
    const std::lock_guard lock(mutex_);
    const auto expected = expected_.extract(thread);
    if (has_name || (expected && expected.mapped() == inode)) return true;
    if (expected_.size() == max_threads) expected_.clear();
    expected_.emplace(thread, inode);
    return false;
  }

  // `found` is none if the look-up failed.
  void on_lookup(pid_t thread, InodeId found) {
    const std::lock_guard lock(mutex_);
    const auto expected = expected_.find(thread);
    if (expected == expected_.end()) return;
    if (found == InodeId::none) {
      expected_.erase(expected);
    } else {
      expected->second = found;
    }
  }

 private:
  static constexpr size_t max_threads = 4096;  // One that is killed never comes back.

  std::mutex mutex_;
  std::map<pid_t, InodeId> expected_;
};

}  // namespace spate::fuse
