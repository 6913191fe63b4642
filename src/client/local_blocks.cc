#include "client/local_blocks.h"

#include <cstring>

#include "base/log.h"

namespace spate::client {
namespace {

// Past this, reads go round the cache.
constexpr size_t max_fetching_bytes = 128 * mib;
// How long a folder that has failed is left alone.
constexpr Duration rest_after_fault = 5s;

}  // namespace

void LocalBlocks::note_fault(const Error& error, TimePoint& rest_until) {
  if (error.code == EBADMSG) {
    ++counters_.damaged_blocks;
    return log::warning("a cached block is damaged: {}", error.message);
  }
  ++counters_.disk_errors;
  if (!is_resting(rest_until)) log::warning("going round the cache for now: {}", error.message);
  rest_until = scheduler_.now() + rest_after_fault;
}

void LocalBlocks::look_up(BlockRead wanted, std::move_only_function<void(BlockRead, bool)> done) {
  if (is_resting(no_reads_until_) || fetches_.contains(wanted.block))
    return done(std::move(wanted), false);
  const auto entry = look_ups_.emplace(look_ups_.end(), std::move(wanted), std::move(done));
  disk_threads_.post([this, entry] {
    const auto& [read, block] = entry->first;
    scheduler_.post(
        [this, entry, found = cache_->read(block, read.offset - block.offset, read.into.span())] {
          if (!found) note_fault(found.error(), no_reads_until_);
          auto [asked, then] = std::move(*entry);
          look_ups_.erase(entry);
          then(std::move(asked), found.value_or(false));
        });
  });
}

void LocalBlocks::pass_on(ChunkRead read) {
  const auto entry = passed_on_.insert(passed_on_.end(), std::move(read));
  std::vector<ChunkRead> batch;
  batch.push_back(
      {entry->grant, entry->key, entry->offset, entry->into, [this, entry](Result<size_t> count) {
         scheduler_.post([this, entry, count = std::move(count)] {
           counters_.origin_bytes += count.value_or(0);
           Callback<size_t> done = std::move(entry->done);
           passed_on_.erase(entry);
           done(count);
         });
       }});
  origin_.read(std::move(batch));
}

void LocalBlocks::fetch(BlockRead wanted) {
  const BlockName block = wanted.block;
  if (const auto begun = fetches_.find(block); begun != fetches_.end()) {
    return begun->second.push_back(std::move(wanted.read));
  }
  if (is_resting(std::max(no_reads_until_, no_writes_until_)) ||
      fetching_bytes_ >= max_fetching_bytes)
    return pass_on(std::move(wanted.read));
  fetching_bytes_ += block.size();
  const ChunkRead& read = fetches_[block].emplace_back(std::move(wanted.read));
  const Buffer bytes = Buffer::allocate_pages(block.size());
  pass_on({read.grant, read.key, block.offset, bytes,
           std::bind_front(&LocalBlocks::on_fetched, this, block, bytes)});
}

void LocalBlocks::on_fetched(const BlockName& block, const Buffer& bytes,
                             const Result<size_t>& count) {
  if (!count) return answer(block, fail(count.error()));
  if (*count < bytes.size() && fetches_.at(block).front().grant->backed)
    return answer(block, Buffer());
  std::memset(bytes.data() + *count, 0, bytes.size() - *count);
  disk_threads_.post([this, block, bytes] {
    scheduler_.post([this, block, bytes, kept = cache_->write(block, bytes)] {
      if (!kept) note_fault(kept.error(), no_writes_until_);
      answer(block, bytes);
    });
  });
}

// With no bytes, the block has yet to be loaded from its bucket.
void LocalBlocks::answer(const BlockName& block, const Result<Buffer>& bytes) {
  fetching_bytes_ -= block.size();
  auto ended = fetches_.extract(block);
  for (ChunkRead& read : ended.mapped()) {
    const size_t count = bytes && !bytes->empty() ? read.into.size() : 0;
    if (count > 0) std::memcpy(read.into.data(), bytes->data() + read.offset - block.offset, count);
    std::exchange(read.done, nullptr)(bytes ? Result<size_t>(count) : fail(bytes.error()));
  }
}

}  // namespace spate::client
