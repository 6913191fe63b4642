#include "kvcache/node/inventory.h"

#include <algorithm>
#include <deque>

#include "base/log.h"
#include "io/fan_in.h"

namespace spate::kvcache {
namespace {

// Eviction goes this much further than it must, so that it comes in batches, whose blocks are
// mostly neighbours.
constexpr uint64_t spare_share_divisor = 64;
constexpr size_t max_spare_evictions = 256;
// Enough for the largest value to take the place of the smallest.
constexpr size_t max_evictions = wire::max_cache_value_bytes / block_bytes;

int64_t unix_ms(WallTime time) { return time.time_since_epoch() / 1ms; }

bool is_well_formed(const wire::CacheEntryRecordT& record) {
  uint64_t blocks = 0;
  for (const Extent& extent : record.extents) blocks += extent.count();
  return blocks > 0 && record.value.length() <= wire::max_cache_value_bytes &&
         blocks == blocks_for(record.value.length());
}

}  // namespace

Inventory::Inventory(io::Scheduler& scheduler, io::Disk& disk, Room& room, EntryIndex& index,
                     uint64_t memory_bytes)
    : scheduler_(scheduler), disk_(disk), room_(room), index_(index), hot_(memory_bytes) {}

Result<> Inventory::load() {
  struct Stored {
    CacheId cache;
    wire::KeyDigest key;
    wire::CacheEntryRecordT record;
  };
  std::deque<Stored> all;
  SPATE_TRY(index_.load_entries(
      [&](CacheId cache, const wire::KeyDigest& key, wire::CacheEntryRecordT record) {
        // Values are not synced, so a power cut may have taken the end of the file.
        if (!is_well_formed(record) || !room_.claim(record.extents))
          return index_.erase(cache, key);
        all.push_back({cache, key, std::move(record)});
      }));
  room_.finish_loading();
  std::ranges::sort(all, {}, [](const Stored& stored) { return stored.record.put_at_ms; });
  for (; !all.empty(); all.pop_front()) {
    shelve(shelf(all.front().cache), all.front().key, std::move(all.front().record));
  }
  return {};
}

void Inventory::shelve(Shelf& shelf, const wire::KeyDigest& key, wire::CacheEntryRecordT record) {
  ++counter_;
  ++size_;
  const Entry& entry = shelf.add(
      {.key = key, .record = std::move(record), .serial = counter_, .last_use = counter_});
  for (const Extent& extent : entry.record.extents) {
    tenants_[extent.first()] = {&shelf, &entry, extent.first() + extent.count()};
  }
}

bool Inventory::has_expired(const Shelf& shelf, const Entry& entry) const {
  const auto ttl_ms = static_cast<int64_t>(shelf.ttl_ms);
  return ttl_ms != 0 && entry.record.put_at_ms <= unix_ms(scheduler_.wall_time()) - ttl_ms;
}

Entry* Inventory::use(Shelf& shelf, const wire::KeyDigest& key) {
  Entry* entry = shelf.find(key);
  if (entry == nullptr || is_disowned(*entry) || has_expired(shelf, *entry)) return nullptr;
  shelf.touch(key, ++counter_);
  return entry;
}

void Inventory::read(Shelf& shelf, Entry& entry, uint32_t part, Callback<Buffer> done) {
  const uint32_t length = wire::part_length(entry.record.value.length(), part);
  if (const Buffer hot = hot_.find(entry.serial, part); !hot.empty()) {
    if (part == 0) ++shelf.tally[Count::memory_hits];
    return done(hot.slice(0, length));
  }
  // What is read only once would push out of memory what is read often.
  const bool is_popular = ++entry.reads > wire::parts_in(entry.record.value.length());
  const Buffer bytes = Buffer::allocate_pages(round_up(length, block_bytes));
  ++readers_[entry.serial].count;
  io::FanIn all(scheduler_, [=, this, &shelf, key = entry.key, serial = entry.serial,
                             done = std::move(done)](const Result<>& outcome) mutable {
    // A shelf lasts for as long as it has an entry.
    const bool is_present = !readers_.at(serial).removed;
    end_read(serial);
    if (!outcome) {
      log::warning("cannot read a cached value: {}", outcome.error().message);
      if (is_present) remove(shelf, key, Count::damaged);
      return done(fail(outcome.error()));
    }
    if (is_present && is_popular) hot_.add(serial, part, bytes);
    // A reply may wait long to be sent, and the server has allowed for its length alone.
    const Buffer wanted = bytes.slice(0, length);
    done(length < block_bytes / 2 ? Buffer::copy_of(wanted.view()) : wanted);
  });
  size_t filled = 0;
  for (const Extent& extent :
       extents_of_part(entry.record.extents, entry.record.value.length(), part)) {
    const Buffer piece = bytes.slice(filled, extent.count() * block_bytes);
    disk_.read(extent.first() * block_bytes, piece, all.branch());
    filled += piece.size();
  }
}

void Inventory::end_read(uint64_t serial) {
  Readers& readers = readers_.at(serial);
  if (--readers.count > 0) return;
  if (readers.removed) room_.release(*readers.removed);
  readers_.erase(serial);
}

void Inventory::add(Shelf& shelf, const wire::KeyDigest& key, wire::CacheValue value,
                    Extents extents) {
  if (shelf.find(key) != nullptr) remove(shelf, key, std::nullopt);
  if (size_ >= max_disk_entries) displace();
  wire::CacheEntryRecordT record;
  record.value = value;
  record.put_at_ms = unix_ms(scheduler_.wall_time());
  record.extents = std::move(extents);
  index_.set(shelf.id, key, record);
  shelve(shelf, key, std::move(record));
  ++shelf.tally[Count::puts];
  shelf.tally[Count::put_bytes] += value.length();

  if (shelf.used_bytes() <= shelf.share_bytes) return;
  const auto evict = [&](uint64_t down_to_bytes, size_t at_most) {
    for (; at_most > 0 && shelf.size() > 1 && shelf.used_bytes() > down_to_bytes; --at_most) {
      remove(shelf, shelf.least_used()->key, Count::evictions);
    }
  };
  evict(shelf.share_bytes, max_evictions);
  evict(shelf.share_bytes - shelf.share_bytes / spare_share_divisor, max_spare_evictions);
}

void Inventory::remove(Shelf& shelf, wire::KeyDigest key, std::optional<Count> reason) {
  Entry entry = shelf.take(key);
  --size_;
  if (reason) ++shelf.tally[*reason];
  index_.erase(shelf.id, key);
  hot_.forget(entry.serial);
  for (const Extent& extent : entry.record.extents) tenants_.erase(extent.first());
  if (const auto readers = readers_.find(entry.serial); readers != readers_.end()) {
    readers->second.removed = std::move(entry.record.extents);
  } else {
    room_.release(entry.record.extents);
  }
}

Shelf* Inventory::least_used_shelf() {
  Shelf* chosen = nullptr;
  for (auto& [id, shelf] : shelves_) {
    if (shelf.size() == 0) continue;
    if (chosen == nullptr || shelf.is_dropped ||
        shelf.least_used()->last_use < chosen->least_used()->last_use) {
      chosen = &shelf;
    }
    if (shelf.is_dropped) break;
  }
  return chosen;
}

bool Inventory::displace() {
  Shelf* shelf = least_used_shelf();
  if (shelf != nullptr) remove(*shelf, shelf->least_used()->key, Count::displaced);
  return shelf != nullptr;
}

size_t Inventory::displace_zone() {
  const Shelf* shelf = least_used_shelf();
  if (shelf == nullptr) return 0;
  const uint64_t begin =
      round_down(shelf->least_used()->record.extents.front().first(), zone_blocks);
  for (size_t removed = 0;; ++removed) {
    const auto beyond = tenants_.lower_bound(begin + zone_blocks);
    if (beyond == tenants_.begin()) return removed;
    const Tenant last = std::prev(beyond)->second;
    if (last.end_block <= begin) return removed;
    remove(*last.shelf, last.entry->key, Count::displaced);
  }
}

}  // namespace spate::kvcache
