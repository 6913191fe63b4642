#include "chunk/record_cache.h"

namespace spate::chunk {
namespace {

// Nodes, buckets, control blocks and the allocator's own headers, roughly.
constexpr size_t overhead_bytes = 112;

size_t footprint(const std::shared_ptr<const Record>& record) {
  if (!record) return 0;
  return overhead_bytes + sizeof(Record) + sizeof(wire::ChunkHeaderT) +
         record->header->writers.capacity() * sizeof(wire::RequestId) +
         record->extents.capacity() * sizeof(wire::Extent) +
         record->checksums.capacity() * sizeof(uint32_t);
}

size_t footprint(const ChunkState& state) {
  return overhead_bytes + footprint(state.committed) + footprint(state.pending);
}

}  // namespace

Result<RecordCache::Entry*> RecordCache::get(const wire::ChunkKey& key) {
  if (bytes_ > max_bytes_) evict();
  if (const auto found = entries_.find(key); found != entries_.end()) {
    found->second.recently_used = true;
    return &found->second;
  }
  ChunkState state = SPATE_TRY(load_state(index_, key));
  bytes_ += footprint(state);
  eviction_order_.push_back(key);
  return &entries_.emplace(key, Entry{.state = std::move(state)}).first->second;
}

const RecordCache::Entry* RecordCache::peek(const wire::ChunkKey& key) const {
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : &found->second;
}

void RecordCache::set(Entry& entry, ChunkState state) {
  bytes_ = bytes_ - footprint(entry.state) + footprint(state);
  entry.state = std::move(state);
}

void RecordCache::evict() {
  // After two rounds only pinned entries are left.
  for (size_t steps = 2 * entries_.size(); steps > 0 && bytes_ > max_bytes_; --steps) {
    const auto oldest = entries_.find(eviction_order_.front());
    eviction_order_.pop_front();
    Entry& entry = oldest->second;
    if (std::exchange(entry.recently_used, false) || entry.pins > 0) {
      eviction_order_.push_back(oldest->first);
    } else {
      bytes_ -= footprint(entry.state);
      entries_.erase(oldest);
    }
  }
}

}  // namespace spate::chunk
