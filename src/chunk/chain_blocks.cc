#include "chunk/chain_blocks.h"

#include <algorithm>
#include <cerrno>

#include "base/log.h"
#include "wire/codec.h"

namespace spate::chunk {

Result<> ChainBlocks::load(kv::IndexView& index, uint64_t stored_blocks) {
  const auto visit = [this](std::string_view key, std::string_view value) -> Result<bool> {
    const ChainId chain = SPATE_TRY(parse_usage_key(key));
    const auto record = SPATE_TRY(wire::decode_record<wire::UsageRecordT>(
        value, fmt::format("the block count of chain {}", raw(chain))));
    if (record.blocks != 0) counts_[chain] = record.blocks;
    return true;
  };
  SPATE_TRY(index.scan(range_begin(Range::usage), range_end(Range::usage), visit));
  if (total() == stored_blocks) return {};

  log::info("counting the blocks of each chain, which is needed only once");
  SPATE_TRY(recount(index));
  if (total() == stored_blocks) return {};
  return fail(EBADMSG, "the chunk index has records for {} blocks, but its bitmaps have {}",
              total(), stored_blocks);
}

Result<> ChainBlocks::recount(kv::IndexView& index) {
  for (const auto& [chain, count] : std::exchange(counts_, {})) unsaved_.insert(chain);
  for (const Range range : {Range::committed, Range::pending}) {
    const auto visit = [&](std::string_view stored, auto) -> Result<bool> {
      const wire::ChunkKey key = SPATE_TRY(parse_chunk_key(stored));
      const ChunkState state = SPATE_TRY(load_state(index, key));
      // A chunk with both versions is in both ranges.
      if (range == Range::committed || !state.committed) {
        change(key.chain(), blocks_only_in(state, {}).size(), 0);
      }
      return true;
    };
    SPATE_TRY(index.scan(range_begin(range), range_end(range), visit));
  }
  return {};
}

uint64_t ChainBlocks::total() const {
  uint64_t sum = 0;
  for (const auto& [chain, count] : counts_) sum += count;
  return sum;
}

void ChainBlocks::change(ChainId chain, size_t added, size_t dropped) {
  if (added == dropped) return;
  uint64_t& count = counts_[chain];
  count += added;
  count -= std::min<uint64_t>(count, dropped);
  if (count == 0) counts_.erase(chain);
  unsaved_.insert(chain);
}

void ChainBlocks::save(kv::Index::Batch& batch) {
  for (const ChainId chain : std::exchange(unsaved_, {})) {
    batch.push_back({.key = usage_key(chain)});
    const auto found = counts_.find(chain);
    if (found == counts_.end()) continue;
    wire::UsageRecordT record;
    record.blocks = found->second;
    batch.back().value = wire::encode_record(record);
  }
}

std::vector<wire::ChainUsage> ChainBlocks::usage() const {
  std::vector<wire::ChainUsage> usage;
  usage.reserve(counts_.size());
  for (const auto& [chain, count] : counts_) usage.emplace_back(count * block_bytes, chain);
  return usage;
}

}  // namespace spate::chunk
