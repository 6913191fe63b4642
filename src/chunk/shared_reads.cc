#include "chunk/shared_reads.h"

#include <algorithm>

#include "base/page_pool.h"
#include "chunk/reader.h"

namespace spate::chunk {
namespace {

// Bounds the number of entries too, so that looking one up stays cheap.
constexpr size_t min_charge_bytes = 16 * kib;
constexpr size_t sighting_slots = 8192;

}  // namespace

bool SharedReads::Span::covers(const Span& other) const {
  return key == other.key && version == other.version && start <= other.start && end >= other.end;
}

size_t SharedReads::Span::charge_bytes() const {
  return std::max(PagePool::footprint(end - start), min_charge_bytes);
}

SharedReads::SharedReads(ChunkStore& store, size_t cache_bytes)
    : store_(store), cache_bytes_(cache_bytes), sightings_(sighting_slots) {}

void SharedReads::read(const wire::ChunkKey& key, const wire::ChunkVersion& version,
                       uint32_t offset, uint32_t length, Callback<ChunkBytes> done) {
  if (length == 0) return done(ChunkBytes{});
  const uint32_t end = offset + length;
  const Span wanted{wire::ChunkKeyHash()(key) + version.sequence(), key, version,
                    static_cast<uint32_t>(round_down(offset, block_bytes)),
                    static_cast<uint32_t>(round_up(end, block_bytes))};

  // Only the longest of the spans that begin nearest before it is tried.
  const auto after = entries_.upper_bound({wanted.digest, key, version, wanted.start, UINT32_MAX});
  if (after != entries_.begin() && std::prev(after)->first.covers(wanted)) {
    auto& [span, entry] = *std::prev(after);
    if (!entry.waiters.empty()) return entry.waiters.push_back({offset, end, std::move(done)});
    cached_.splice(cached_.end(), cached_, entry.place);
    return done(narrow(key, entry.blocks, span.start, offset, end));
  }
  const auto entry = entries_.try_emplace(after, wanted);
  entry->second.waiters.push_back({offset, end, std::move(done)});
  ++store_reads_;
  store_.read(key, version, wanted.start, wanted.end - wanted.start,
              std::bind_front(&SharedReads::on_read, this, entry));
}

void SharedReads::on_read(Entries::iterator entry, Result<ChunkBytes> blocks) {
  const Span span = entry->first;
  std::vector<Waiter> waiters = std::exchange(entry->second.waiters, {});
  const bool is_wanted = was_seen_lately(span) || waiters.size() > 1;
  if (is_wanted && blocks &&
      checksums_match(wire::checksum_salt(span.key), span.start, blocks->data.span(),
                      blocks->checksums)) {
    cache(entry, *blocks);
  } else {
    entries_.erase(entry);
  }
  for (Waiter& waiter : waiters) {
    waiter.done(blocks ? narrow(span.key, *blocks, span.start, waiter.offset, waiter.end) : blocks);
  }
}

// Whether a cache of everything would still have it. Notes this sighting.
bool SharedReads::was_seen_lately(const Span& span) {
  const uint64_t digest = mix64(mix64(span.digest) + span.start);
  seen_bytes_ += span.charge_bytes();
  const Sighting last = std::exchange(sightings_[digest % sighting_slots], {digest, seen_bytes_});
  return last.digest == digest && seen_bytes_ - last.at_bytes <= cache_bytes_;
}

void SharedReads::cache(Entries::iterator entry, ChunkBytes blocks) {
  entry->second.blocks = std::move(blocks);
  entry->second.place = cached_.insert(cached_.end(), entry->first);
  cached_bytes_ += entry->first.charge_bytes();
  for (; cached_bytes_ > cache_bytes_; cached_.pop_front()) {
    cached_bytes_ -= cached_.front().charge_bytes();
    entries_.erase(cached_.front());
  }
}

}  // namespace spate::chunk
