// What one disk has of one cache: its entries by key, by recency of use and by age.
#pragma once

#include <list>
#include <map>

#include "kvcache/node/extents.h"
#include "kvcache/tally.h"

namespace spate::kvcache {

struct Entry {
  wire::KeyDigest key;
  wire::CacheEntryRecordT record;
  // Both are read off one counter for the whole disk, which starts anew with the process.
  uint64_t serial = 0;
  uint64_t last_use = 0;
  uint32_t reads = 0;
};

class Shelf {
 public:
  explicit Shelf(CacheId cache) : id(cache) {}

  // These give null if there is none. An entry stays where it is until it is taken.
  Entry* find(const wire::KeyDigest& key);
  const Entry* least_used() const { return by_use_.empty() ? nullptr : by_use_.front(); }
  const Entry* oldest() const { return by_age_.empty() ? nullptr : by_age_.front(); }
  // In order of key. Without a key, the first.
  const Entry* after(const std::optional<wire::KeyDigest>& key) const;

  // Requires a new key. It becomes the newest, and the last used.
  const Entry& add(Entry entry);
  // These require a key that is there.
  Entry take(const wire::KeyDigest& key);
  void touch(const wire::KeyDigest& key, uint64_t use);

  size_t size() const { return slots_.size(); }
  uint64_t used_bytes() const { return tally[Count::used_bytes]; }

  const CacheId id;
  // As the catalogue last had them. Until it has been seen, nothing is known to be in excess.
  uint64_t share_bytes = UINT64_MAX;
  uint64_t ttl_ms = 0;
  uint32_t replicas = 0;
  bool is_dropped = false;
  Tally tally;

 private:
  using Order = std::list<const Entry*>;
  struct Slot {
    Entry entry;
    Order::iterator in_use_order;
    Order::iterator in_age_order;
  };

  std::map<wire::KeyDigest, Slot> slots_;
  Order by_use_;
  Order by_age_;
};

}  // namespace spate::kvcache
