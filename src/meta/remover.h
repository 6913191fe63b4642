// Empties detached directories as `rm -r` would, and puts back what their caller may not remove.
// All its progress is in the store. It has no thread: call step() from one at a time.
#pragma once

#include "io/clock.h"
#include "kv/store.h"
#include "meta/inode_ids.h"
#include "meta/records.h"

namespace spate::meta {

class Remover {
 public:
  struct Progress {
    size_t entries_removed = 0;
    // Another step may find work at once.
    bool has_more = false;
  };

  Remover(kv::Store& store, const io::Clock& clock, size_t batch_entries = 512);

  // Removes one batch. The detached directories take turns.
  Result<Progress> step();

 private:
  kv::Store& store_;
  const io::Clock& clock_;
  const size_t batch_entries_;
  InodeIds ids_;
  Sweep detachments_;
};

}  // namespace spate::meta
