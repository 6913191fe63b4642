#include "chain/displaced_writes.h"

namespace spate::chain {

void DisplacedWrites::add(const wire::ChunkKey& key, ChainVersion version,
                          const wire::RequestId& write) {
  const auto [entry, is_new] = writes_.try_emplace({key, version, write.client()});
  if (!is_new) oldest_first_.erase(entry->second.age);
  entry->second = {write.sequence(), oldest_first_.insert(oldest_first_.end(), entry->first)};
  if (writes_.size() <= limit_) return;
  writes_.erase(oldest_first_.front());
  oldest_first_.pop_front();
}

bool DisplacedWrites::covers(const wire::ChunkKey& key, ChainVersion version,
                             const wire::RequestId& write) const {
  const auto entry = writes_.find({key, version, write.client()});
  return entry != writes_.end() && entry->second.sequence >= write.sequence();
}

}  // namespace spate::chain
