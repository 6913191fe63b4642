// Clients' locks in the store. Each client has one record for a file and family, and settles
// matters between its own processes itself.
#pragma once

#include "kv/store.h"
#include "meta/records.h"
#include "wire/lease.h"

namespace spate::meta {

Result<wire::LockReplyT> serve_lock(kv::Store& store, const wire::LockRequestT& request);

// Locks are void from the moment that their lease ends. This takes their records away afterwards.
class LockSweeper {
 public:
  explicit LockSweeper(kv::Store& store);

  // Goes on through the records from where it left off.
  Result<> step();

 private:
  static constexpr size_t max_pages_per_step = 16;

  kv::Store& store_;
  Sweep sweep_;
};

}  // namespace spate::meta
