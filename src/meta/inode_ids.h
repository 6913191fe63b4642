// Hands out inode ids, which it reserves from the store in batches. Thread-safe.
#pragma once

#include <mutex>

#include "io/clock.h"
#include "kv/store.h"
#include "wire/ids_generated.h"

namespace spate::meta {

class InodeIds {
 public:
  InodeIds(kv::Store& store, const io::Clock& clock) : store_(store), clock_(clock) {}

  // May run a transaction of its own.
  Result<InodeId> next();
  // As next(), if that need not wait for the store; otherwise EAGAIN.
  Result<InodeId> next_if_reserved();

 private:
  kv::Store& store_;
  const io::Clock& clock_;
  std::mutex mutex_;
  uint64_t next_ = 0;
  uint64_t end_ = 0;
};

}  // namespace spate::meta
