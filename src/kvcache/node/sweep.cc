#include "kvcache/node/sweep.h"

#include <algorithm>
#include <cerrno>

#include "kvcache/placement.h"

namespace spate::kvcache {

Result<> Sweep::load() {
  const std::optional<wire::CacheDiskRecordT> record = SPATE_TRY(index_.load_disk());
  if (!record) return {};
  if (record->disk != disk_) return fail(EBADMSG, "it is that of disk {:016x}", raw(record->disk));
  swept_ = record->placement;
  return {};
}

bool Sweep::follow(const wire::CacheCatalogT& catalog) {
  if (placement_ == catalog.placement) return false;
  placement_ = catalog.placement;
  disks_ = catalog.disks;
  cache_ = CacheId::none;
  key_.reset();
  const bool is_known = swept_ == catalog.placement || swept_ == catalog.previous_placement;
  if (!is_known || swept_ == RoutingVersion::none) inventory_.disown_all();
  return true;
}

bool Sweep::owns(const Shelf& shelf, const Entry& entry) const {
  if (inventory_.is_disowned(entry)) return false;
  return std::ranges::any_of(owners_of(entry.key, disks_, shelf.replicas),
                             [this](uint32_t owner) { return disks_[owner].disk() == disk_; });
}

size_t Sweep::advance(size_t budget) {
  if (!placement_ || swept_ == *placement_) return 0;
  for (size_t seen = 0; seen < budget;) {
    const auto found = inventory_.shelves().lower_bound(cache_);
    if (found == inventory_.shelves().end()) {
      wire::CacheDiskRecordT record;
      record.disk = disk_;
      record.placement = swept_ = *placement_;
      index_.set_disk(record);
      return seen;
    }
    Shelf& shelf = found->second;
    if (std::exchange(cache_, shelf.id) != shelf.id) key_.reset();
    if (const Entry* entry = shelf.after(key_)) {
      key_ = entry->key;
      ++seen;
      if (!owns(shelf, *entry)) inventory_.remove(shelf, entry->key, Count::displaced);
    } else {
      cache_ = CacheId{raw(cache_) + 1};
      key_.reset();
    }
  }
  return budget;
}

}  // namespace spate::kvcache
