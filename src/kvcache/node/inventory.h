// All the cache entries of one disk. Every entry comes and goes through here, so the shelves, the
// index, the room and the parts in memory always agree. It belongs to one Scheduler.
#pragma once

#include <unordered_map>

#include "kvcache/node/entry_index.h"
#include "kvcache/node/hot_parts.h"
#include "kvcache/node/room.h"
#include "kvcache/node/shelf.h"

namespace spate::kvcache {

// Each takes about 300 bytes of memory.
inline constexpr size_t max_disk_entries = 8'000'000;

class Inventory {
 public:
  Inventory(io::Scheduler& scheduler, io::Disk& disk, Room& room, EntryIndex& index,
            uint64_t memory_bytes);

  // Recency of use is not stored, so it starts as the order of age.
  Result<> load();

  std::map<CacheId, Shelf>& shelves() { return shelves_; }
  Shelf& shelf(CacheId cache) { return shelves_.try_emplace(cache, cache).first->second; }
  size_t size() const { return size_; }

  bool has_expired(const Shelf& shelf, const Entry& entry) const;
  // No entry that is here now will be found again.
  void disown_all() { first_owned_serial_ = counter_ + 1; }
  bool is_disowned(const Entry& entry) const { return entry.serial < first_owned_serial_; }

  // Null for a miss. A hit counts as a use.
  Entry* use(Shelf& shelf, const wire::KeyDigest& key);
  // Requires a part that the entry has. `done` may run inside the call. A failure removes the
  // entry.
  void read(Shelf& shelf, Entry& entry, uint32_t part, Callback<Buffer> done);

  // The extents are the room's, and written. It replaces any entry of that key, and evicts others
  // to keep the shelf within its share.
  void add(Shelf& shelf, const wire::KeyDigest& key, wire::CacheValue value, Extents extents);
  // Requires a key that is there.
  void remove(Shelf& shelf, wire::KeyDigest key, std::optional<Count> reason);
  // Removes the least recently used entry of any cache. False if there is none.
  bool displace();
  // The same, with all that shares a zone with its start. Returns how many entries that was.
  size_t displace_zone();

 private:
  // The blocks of an entry are not used again while they are being read.
  struct Readers {
    size_t count = 0;
    std::optional<Extents> removed;
  };

  struct Tenant {
    Shelf* shelf;
    const Entry* entry;
    uint64_t end_block;
  };

  // Null if there is no entry.
  Shelf* least_used_shelf();
  void shelve(Shelf& shelf, const wire::KeyDigest& key, wire::CacheEntryRecordT record);
  void end_read(uint64_t serial);

  io::Scheduler& scheduler_;
  io::Disk& disk_;
  Room& room_;
  EntryIndex& index_;
  HotParts hot_;
  std::map<CacheId, Shelf> shelves_;
  std::map<uint64_t, Tenant> tenants_;             // By the first block of each extent.
  std::unordered_map<uint64_t, Readers> readers_;  // By serial.
  size_t size_ = 0;
  uint64_t counter_ = 0;
  uint64_t first_owned_serial_ = 0;
};

}  // namespace spate::kvcache
