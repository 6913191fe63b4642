#include "chunk/shared_reads.h"

#include <algorithm>

#include "base/page_pool.h"
#include "chunk/reader.h"

namespace spate::chunk {
namespace {

// Bounds the number of entries too, so that looking one up stays cheap.
constexpr size_t min_charge_bytes = 16 * kib;

size_t charge_for(uint32_t start, uint32_t end) {
  return std::max(PagePool::footprint(end - start), min_charge_bytes);
}

}  // namespace

void SharedReads::read(const wire::ChunkKey& key, const wire::ChunkVersion& version,
                       uint32_t offset, uint32_t length, Callback<ChunkBytes> done) {
  if (length == 0) return done(ChunkBytes{});
  const uint32_t end = offset + length;
  const Span wanted{key, version, static_cast<uint32_t>(round_down(offset, block_bytes)),
                    static_cast<uint32_t>(round_up(end, block_bytes))};
  auto entry = find_cover(wanted);
  if (entry != entries_.end()) {
    if (entry->second.shelf == nullptr) {
      return entry->second.waiters.push_back({offset, end, std::move(done)});
    }
    if (promote(entry)) {
      return done(narrow(key, entry->second.blocks, entry->first.start, offset, end));
    }
    drop(entry);
    return read(key, version, offset, length, std::move(done));
  }
  entry = entries_.try_emplace(wanted).first;
  entry->second.waiters.push_back({offset, end, std::move(done)});
  ++store_reads_;
  store_.read(key, version, wanted.start, wanted.end - wanted.start,
              std::bind_front(&SharedReads::on_read, this, entry));
}

// Looks only at the longest of the spans that begin nearest before it.
SharedReads::Entries::iterator SharedReads::find_cover(const Span& wanted) {
  const auto after = entries_.upper_bound({wanted.key, wanted.version, wanted.start, UINT32_MAX});
  if (after == entries_.begin()) return entries_.end();
  const Span& span = std::prev(after)->first;
  const bool covers =
      span.key == wanted.key && span.version == wanted.version && span.end >= wanted.end;
  return covers ? std::prev(after) : entries_.end();
}

void SharedReads::on_read(Entries::iterator entry, Result<ChunkBytes> blocks) {
  const Span span = entry->first;
  std::vector<Waiter> waiters = std::exchange(entry->second.waiters, {});
  if (blocks && charge_for(span.start, span.end) <= probation_.max_bytes) {
    entry->second.blocks = *blocks;
    shelve(entry, probation_);
    if (waiters.size() > 1 && !promote(entry)) drop(entry);
  } else {
    entries_.erase(entry);
  }
  for (Waiter& waiter : waiters) {
    waiter.done(blocks ? narrow(span.key, *blocks, span.start, waiter.offset, waiter.end) : blocks);
  }
}

// Returns false if the blocks are damaged. They may have been repaired since they were read.
bool SharedReads::promote(Entries::iterator entry) {
  const auto& [span, kept] = *entry;
  if (kept.shelf == &probation_ &&
      !checksums_match(wire::checksum_salt(span.key), span.start, kept.blocks.data.span(),
                       kept.blocks.checksums)) {
    return false;
  }
  unshelve(entry);
  shelve(entry, cache_);
  return true;
}

void SharedReads::shelve(Entries::iterator entry, Shelf& shelf) {
  shelf.bytes += charge_for(entry->first.start, entry->first.end);
  while (shelf.bytes > shelf.max_bytes && !shelf.spans.empty()) {
    drop(entries_.find(shelf.spans.front()));
  }
  entry->second.shelf = &shelf;
  entry->second.place = shelf.spans.insert(shelf.spans.end(), entry->first);
}

void SharedReads::unshelve(Entries::iterator entry) {
  Shelf& shelf = *entry->second.shelf;
  shelf.bytes -= charge_for(entry->first.start, entry->first.end);
  shelf.spans.erase(entry->second.place);
}

void SharedReads::drop(Entries::iterator entry) {
  unshelve(entry);
  entries_.erase(entry);
}

}  // namespace spate::chunk
