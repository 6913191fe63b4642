// The ChunkStore that keeps copy-on-write blocks on a Disk and their records in an Index, behind a
// journal. It reaches the world only through those and its Scheduler, and is as deterministic as
// they are.
#pragma once

#include <functional>
#include <memory>

#include "base/units.h"
#include "chunk/chunk_store.h"
#include "io/clock.h"
#include "io/disk.h"
#include "io/journal_file.h"
#include "kv/index.h"

namespace spate::chunk {

struct BlockStoreOptions {
  // Zero means as much as the disk's host has room for.
  uint64_t capacity_bytes = 0;
  size_t record_cache_bytes = 64 * mib;
  // New blocks up to this size go through the journal, which spares their change a sync.
  size_t small_change_bytes = 128 * kib;
  // Called once, on the scheduler, if the open store finds its index damaged. It then has a fault,
  // and should not be opened again: the next user might not come across the damage.
  std::function<void(const Error&)> on_damage;
};

// May be called off the scheduler, while nothing else uses `disk`, `index` or `journal`. They
// must outlive the store, which may be destroyed only once the scheduler will run no more of its
// tasks.
Result<std::unique_ptr<ChunkStore>> open_block_store(io::Scheduler& scheduler, io::Disk& disk,
                                                     kv::Index& index, io::JournalFile& journal,
                                                     BlockStoreOptions options);

}  // namespace spate::chunk
