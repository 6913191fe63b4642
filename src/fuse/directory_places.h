// Where the kernel has each directory. It keeps a directory in one place only, and moves it when a
// look-up finds it under another parent, as after another client's rename. Inside a rename() it
// cannot, and fails the call with ESTALE however often it is tried. So the old entry is dropped
// first. Thread-safe.
#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <unordered_map>

#include "base/thread_pool.h"
#include "client/client.h"
#include "fuse/libfuse.h"

namespace spate::fuse {

class DirectoryPlaces {
 public:
  bool is_elsewhere(InodeId directory, InodeId parent);
  // Call this before replying to a look-up that found a directory that is elsewhere. It may wait
  // briefly.
  void make_way(fuse_session& session, pid_t thread, InodeId directory,
                const client::Location& name);
  // Call this first in the requests of a path walk: a look-up, with its name, or a getattr. If the
  // thread's call went on before its drop was done, this holds the kernel's retry back until it is.
  void hold_retry(pid_t thread, InodeId parent = InodeId::none, std::string_view name = {});
  // Waits for the entries being dropped, which takes a running loop, and drops no more.
  void stop();

  void on_placed(InodeId directory, const client::Location& name);
  void on_renamed(const client::Location& from, const client::Location& to, client::Rename how);
  void on_forgotten(InodeId directory);

 private:
  using ByName = std::map<std::pair<InodeId, std::string>, InodeId>;
  struct LateDrop {
    uint64_t number = 0;
    client::Location found_at;
  };

  void place(InodeId directory, const client::Location& name);
  void remove(InodeId directory);
  InodeId vacate(const client::Location& name);

  std::mutex mutex_;
  ByName by_name_;
  std::unordered_map<InodeId, ByName::iterator> by_inode_;
  std::condition_variable dropped_;
  uint64_t drops_begun_ = 0;
  uint64_t drops_done_ = 0;
  std::unordered_map<pid_t, LateDrop> late_drops_;
  std::atomic<bool> has_late_drops_ = false;
  bool stopped_ = false;
  ThreadPool dropper_{"spate-drop", 1};
};

}  // namespace spate::fuse
