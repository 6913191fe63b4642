#include "chunk/records.h"

#include <algorithm>
#include <cerrno>

#include "wire/codec.h"

namespace spate::chunk {
namespace {

constexpr size_t chunk_id_bytes = 16;

// Big-endian, so that keys sort as their numbers do.
template <class Number>
void append(std::string& key, Number number) {
  for (size_t byte = sizeof number; byte-- > 0;) key += static_cast<char>(number >> (8 * byte));
}

template <class Number>
Number take(std::string_view& key) {
  Number number = 0;
  for (const char byte : key.substr(0, sizeof number)) {
    number = (number << 8) | static_cast<uint8_t>(byte);
  }
  key.remove_prefix(sizeof number);
  return number;
}

std::string with_chunk(std::string prefix, const wire::ChunkKey& key) {
  append(prefix, raw(key.chain()));
  append(prefix, raw(key.inode()));
  append(prefix, raw(key.index()));
  return prefix;
}

std::unexpected<Error> malformed_key(std::string_view stored) {
  return fail(EBADMSG, "the chunk index holds a malformed key of {} bytes", stored.size());
}

Result<uint32_t> parse_numbered_key(std::string_view stored) {
  if (stored.size() != 1 + sizeof(uint32_t)) return malformed_key(stored);
  stored.remove_prefix(1);
  return take<uint32_t>(stored);
}

bool is_consistent(const Record& record) {
  const uint32_t length = record.header->length;
  if (length > wire::max_chunk_bytes || record.checksums.size() != blocks_touched(0, length)) {
    return false;
  }
  uint64_t end = 0;
  for (const wire::Extent& extent : record.extents) {
    if (extent.count() == 0 || extent.position() < end) return false;
    if (extent.disk_block() > UINT64_MAX / block_bytes - extent.count()) return false;
    end = uint64_t{extent.position()} + extent.count();
  }
  return end <= record.checksums.size();
}

Result<std::shared_ptr<const Record>> load_record(kv::IndexView& index, Range range,
                                                  const wire::ChunkKey& key) {
  const std::optional<std::string> stored = SPATE_TRY(index.get(chunk_key(range, key)));
  if (!stored) return nullptr;
  Result<Record> record = wire::decode_record<Record>(*stored, "its record");
  if (!record) return fail_about(wire::describe(key), record.error());
  if (!is_consistent(*record)) {
    return fail(EBADMSG, "{}: its record contradicts itself", wire::describe(key));
  }
  return std::make_shared<const Record>(*std::move(record));
}

void save_record(std::string key, const Record* record, kv::Index::Batch& batch) {
  batch.push_back({.key = std::move(key)});
  if (record != nullptr) batch.back().value = wire::encode_record(*record);
}

int64_t expiry_of(const ChunkState& state) {
  return state.committed ? state.committed->header->expires_s : 0;
}

uint64_t block_at(const Blocks& blocks, size_t position) {
  return position < blocks.size() ? blocks[position] : hole;
}

}  // namespace

std::string range_begin(Range range) { return {raw(range)}; }
std::string range_end(Range range) { return {static_cast<char>(raw(range) + 1)}; }

std::string chunk_key(Range range, const wire::ChunkKey& key) {
  return with_chunk(range_begin(range), key);
}

std::string expiry_bound(int64_t expires_s) {
  std::string key = range_begin(Range::expiry);
  append(key, static_cast<uint64_t>(std::max<int64_t>(expires_s, 0)));
  return key;
}

std::string usage_key(ChainId chain) {
  std::string key = range_begin(Range::usage);
  append(key, raw(chain));
  return key;
}

std::string zone_key(uint32_t zone) {
  std::string key = range_begin(Range::zone);
  append(key, zone);
  return key;
}

Result<wire::ChunkKey> parse_chunk_key(std::string_view stored) {
  if (stored.size() <= chunk_id_bytes) return malformed_key(stored);
  stored.remove_prefix(stored.size() - chunk_id_bytes);
  const ChainId chain{take<uint32_t>(stored)};
  const InodeId inode{take<uint64_t>(stored)};
  return wire::ChunkKey(inode, chain, ChunkIndex{take<uint32_t>(stored)});
}

Result<ChainId> parse_usage_key(std::string_view stored) {
  return ChainId{SPATE_TRY(parse_numbered_key(stored))};
}

Result<uint32_t> parse_zone_key(std::string_view stored) { return parse_numbered_key(stored); }

Result<ChunkState> load_state(kv::IndexView& index, const wire::ChunkKey& key) {
  ChunkState state;
  state.committed = SPATE_TRY(load_record(index, Range::committed, key));
  state.pending = SPATE_TRY(load_record(index, Range::pending, key));
  return state;
}

void save_state(const wire::ChunkKey& key, const ChunkState& before, const ChunkState& after,
                kv::Index::Batch& batch) {
  if (before.committed != after.committed) {
    save_record(chunk_key(Range::committed, key), after.committed.get(), batch);
  }
  if (before.pending != after.pending) {
    save_record(chunk_key(Range::pending, key), after.pending.get(), batch);
  }
  const int64_t old_expiry = expiry_of(before);
  const int64_t new_expiry = expiry_of(after);
  if (old_expiry == new_expiry) return;
  if (old_expiry != 0) batch.push_back({with_chunk(expiry_bound(old_expiry), key), std::nullopt});
  if (new_expiry != 0) batch.push_back({with_chunk(expiry_bound(new_expiry), key), ""});
}

Blocks blocks_of(const Record* record) {
  if (record == nullptr) return {};
  Blocks blocks(record->checksums.size(), hole);
  for (const wire::Extent& extent : record->extents) {
    for (uint32_t i = 0; i < extent.count(); ++i) {
      blocks[extent.position() + i] = extent.disk_block() + i;
    }
  }
  return blocks;
}

std::vector<wire::Extent> extents_of(std::span<const uint64_t> blocks) {
  std::vector<wire::Extent> extents;
  for (uint32_t first = 0, end = 0; first < blocks.size(); first = end) {
    end = first + 1;
    if (blocks[first] == hole) continue;
    while (end < blocks.size() && blocks[end] == blocks[end - 1] + 1) ++end;
    extents.emplace_back(blocks[first], first, end - first);
  }
  extents.shrink_to_fit();
  return extents;
}

size_t block_count(const Record& record) {
  size_t count = 0;
  for (const wire::Extent& extent : record.extents) count += extent.count();
  return count;
}

Blocks blocks_only_in(const ChunkState& state, const ChunkState& other) {
  const auto expand_unless_shared = [&](const std::shared_ptr<const Record>& record) {
    const bool shared = record == other.committed || record == other.pending;
    return blocks_of(shared ? nullptr : record.get());
  };
  const Blocks committed = expand_unless_shared(state.committed);
  const Blocks pending = expand_unless_shared(state.pending);
  if (committed.empty() && pending.empty()) return {};

  // Versions share a block only at the same position.
  const Blocks other_committed = blocks_of(other.committed.get());
  const Blocks other_pending = blocks_of(other.pending.get());
  Blocks only;
  const auto consider = [&](uint64_t block, size_t position) {
    if (block != hole && block != block_at(other_committed, position) &&
        block != block_at(other_pending, position)) {
      only.push_back(block);
    }
  };
  for (size_t i = 0; i < committed.size(); ++i) consider(committed[i], i);
  for (size_t i = 0; i < pending.size(); ++i) {
    if (pending[i] != block_at(committed, i)) consider(pending[i], i);
  }
  return only;
}

}  // namespace spate::chunk
