// Carries the tags of trees down to all that they hold, and drops the records of ended trees.
// All its progress is in the store. It has no thread: call step() from one at a time.
#pragma once

#include "io/clock.h"
#include "kv/store.h"
#include "meta/records.h"

namespace spate::meta {

class TreeWalker {
 public:
  TreeWalker(kv::Store& store, const io::Clock& clock, size_t batch_entries = 512);

  // Retags one batch. Says whether another step may find work at once.
  Result<bool> step();

 private:
  Result<bool> walk();
  Result<> drop_ended_trees();

  kv::Store& store_;
  const io::Clock& clock_;
  const size_t batch_entries_;
  Sweep walks_;
  Sweep ended_trees_;
};

}  // namespace spate::meta
