// The threads whose system call was sent back with ESTALE, for the kernel to look its names up
// again. The kernel retries a call only once, so the second request must pass even if the file has
// just lost its name too: the name was good during this very call, or the caller came through a
// descriptor. Thread-safe.
#pragma once

#include <sys/types.h>

#include <map>
#include <mutex>

#include "wire/meta.h"

namespace spate::fuse {

class Retries {
 public:
  // A request about `inode` is being sent back.
  void expect(pid_t thread, InodeId inode);
  // Whether this request is the thread's retry. Either way, none is expected any more.
  bool take(pid_t thread, InodeId inode);
  // The same for a link, whose last look-up is that of the new name, and so fails.
  bool take_link(pid_t thread, InodeId inode);

  // Whether a look-up may be sent back, which it then must be. Its retry excuses no other request.
  bool try_expect_lookup(pid_t thread);

  // A retry comes to whatever its look-ups find. One that fails is the last of its call.
  void on_lookup(pid_t thread, const wire::InodeT& found);
  void on_failed_lookup(pid_t thread);

 private:
  struct Retry {
    InodeId directory = InodeId::none;
    InodeId other = InodeId::none;
    bool has_found_other = false;
    // Unless the call is a link, it is over.
    bool has_missed = false;
  };

  void put(pid_t thread, Retry retry);

  std::mutex mutex_;
  std::map<pid_t, Retry> expected_;
};

}  // namespace spate::fuse
