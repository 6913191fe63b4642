#include "meta/inode_ids.h"

#include <algorithm>

#include "meta/keys.h"
#include "meta/records.h"

namespace spate::meta {
namespace {

constexpr uint64_t ids_per_batch = 16384;

// A restored store has an old counter, while storage nodes still know newer ids. The clock outruns
// any rate of creation, so starting from it passes them all.
uint64_t lowest_id_at(WallTime now) {
  return static_cast<uint64_t>(std::max<int64_t>(unix_seconds(now), 1)) << 24;
}

}  // namespace

Result<InodeId> InodeIds::next() {
  const auto reserve = [&](kv::Transaction& transaction) -> Result<uint64_t> {
    const uint64_t counter =
        SPATE_TRY(read_counter(transaction, keys::next_inode(), kv::Read::serializable));
    const uint64_t first = std::max(counter, lowest_id_at(clock_.wall_time()));
    transaction.set(keys::next_inode(), kv::encode_counter(first + ids_per_batch));
    return first;
  };
  const std::lock_guard lock(mutex_);
  if (next_ == end_) {
    next_ = SPATE_TRY(kv::transact(store_, reserve));
    end_ = next_ + ids_per_batch;
  }
  return InodeId{next_++};
}

Result<InodeId> InodeIds::next_if_reserved() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || next_ == end_) return fail(EAGAIN, "no inode id is at hand");
  return InodeId{next_++};
}

}  // namespace spate::meta
