// The keys of a chunk store's index, and the versions stored under them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "kv/index.h"
#include "wire/chunk_records_generated.h"
#include "wire/storage.h"

namespace spate::chunk {

// Numbers of blocks on the disk.
using Blocks = std::vector<uint64_t>;
// Stands for a block of zeros that has no place on the disk.
inline constexpr uint64_t hole = UINT64_MAX;

using Record = wire::ChunkRecordT;

// All that is stored of one chunk. Either is null where the chunk has no such version.
struct ChunkState {
  std::shared_ptr<const Record> committed;
  std::shared_ptr<const Record> pending;

  const Record* latest() const { return pending ? pending.get() : committed.get(); }
};

// The first byte of a key.
enum class Range : char {
  committed = 'c',
  expiry = 'e',
  journal = 'j',
  pending = 'p',
  sequence = 's',
  usage = 'u',
  zone = 'z',
};

std::string range_begin(Range range);
std::string range_end(Range range);

std::string chunk_key(Range range, const wire::ChunkKey& key);
// Sorts after the expiry keys of all earlier times, and before the rest.
std::string expiry_bound(int64_t expires_s);
std::string usage_key(ChainId chain);
std::string zone_key(uint32_t zone);

// For keys of the committed, pending and expiry ranges.
Result<wire::ChunkKey> parse_chunk_key(std::string_view stored);
Result<ChainId> parse_usage_key(std::string_view stored);
Result<uint32_t> parse_zone_key(std::string_view stored);

Result<ChunkState> load_state(kv::IndexView& index, const wire::ChunkKey& key);
// Adds to `batch` what turns the stored state `before` into `after`.
void save_state(const wire::ChunkKey& key, const ChunkState& before, const ChunkState& after,
                kv::Index::Batch& batch);

// The disk block at each position of a version, which may be null, and the reverse.
Blocks blocks_of(const Record* record);
std::vector<wire::Extent> extents_of(std::span<const uint64_t> blocks);
// How many blocks of a version are not holes.
size_t block_count(const Record& record);

// The disk blocks that `state` uses and `other`, a state of the same chunk, does not.
Blocks blocks_only_in(const ChunkState& state, const ChunkState& other);

}  // namespace spate::chunk
