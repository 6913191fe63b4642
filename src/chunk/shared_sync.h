// Syncs a disk for everyone who asks. One sync runs at a time, and whoever asks meanwhile shares
// the next. A host reports a lost write to one sync only, so after a failure they all fail.
#pragma once

#include <vector>

#include "io/clock.h"
#include "io/disk.h"

namespace spate::chunk {

class SharedSync {
 public:
  SharedSync(io::Scheduler& scheduler, io::Disk& disk) : scheduler_(scheduler), disk_(disk) {}

  // As Disk::sync().
  void sync(Callback<> done);

 private:
  void start_soon();

  io::Scheduler& scheduler_;
  io::Disk& disk_;
  std::vector<Callback<>> waiting_;
  bool syncing_ = false;
  Result<> outcome_;
};

}  // namespace spate::chunk
