// The background work of seals. All its progress is in the store. It has no thread: each of the
// three calls is for one at a time, and they may overlap each other. Each does a bounded amount of
// work, and says whether another call may find more at once.
#pragma once

#include "io/clock.h"
#include "kv/store.h"
#include "meta/records.h"
#include "meta/truncator.h"

namespace spate::meta {

class Sealer {
 public:
  // `batch_entries` may not pass its default.
  Sealer(kv::Store& store, const io::Clock& clock, Truncator& truncator,
         size_t batch_entries = wire::max_cuts_per_request);

  // Carries seals down to the entries of frozen directories.
  Result<bool> freeze();
  // Cuts the chains of frozen files, which shuts out their writers.
  Result<bool> fence();
  // Ends the revoked seals that no lease lists.
  Result<bool> unseal();

 private:
  Result<> fence_batch(const kv::KeyValue& stored);

  kv::Store& store_;
  const io::Clock& clock_;
  Truncator& truncator_;
  const size_t batch_entries_;
  Sweep freezes_;
  bool lap_had_work_ = false;
  Sweep fence_batches_;
  Sweep revocations_;
};

}  // namespace spate::meta
