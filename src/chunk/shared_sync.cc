#include "chunk/shared_sync.h"

namespace spate::chunk {

void SharedSync::sync(Callback<> done) {
  waiting_.push_back(std::move(done));
  start_soon();
}

// In a task of its own, so that all that one turn of the loop brings is in the same group.
void SharedSync::start_soon() {
  if (waiting_.empty() || std::exchange(syncing_, true)) return;
  scheduler_.post([this] {
    disk_.sync([this, group = std::exchange(waiting_, {})](Result<> synced) mutable {
      syncing_ = false;
      if (outcome_) outcome_ = std::move(synced);
      for (Callback<>& done : group) done(outcome_);
      start_soon();
    });
  });
}

}  // namespace spate::chunk
