// The ChunkStore that keeps copy-on-write blocks on a Disk and their records in an Index. It
// reaches the world only through those and its Scheduler, and is as deterministic as they are.
#pragma once

#include <functional>
#include <memory>

#include "base/units.h"
#include "chunk/chunk_store.h"
#include "io/clock.h"
#include "io/disk.h"
#include "kv/index.h"

namespace spate::chunk {

struct BlockStoreOptions {
  // Zero means as much as the disk's host has room for.
  uint64_t capacity_bytes = 0;
  size_t record_cache_bytes = 64 * mib;
  // Called once, on the scheduler, if the open store finds its index damaged. It then has a fault,
  // and should not be opened again: the next user might not come across the damage.
  std::function<void(const Error&)> on_damage;
};

// May be called off the scheduler, while nothing else uses `disk` or `index`. They must outlive
// the store, which may be destroyed only once the scheduler will run no more of its tasks.
Result<std::unique_ptr<ChunkStore>> open_block_store(io::Scheduler& scheduler, io::Disk& disk,
                                                     kv::Index& index, BlockStoreOptions options);

}  // namespace spate::chunk
