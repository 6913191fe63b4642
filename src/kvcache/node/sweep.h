// Keeps a disk from serving a value that may have been replaced or deleted elsewhere. When the
// placement changes, the entries that the disk no longer owns are removed, a batch at a time. If it
// has missed a whole placement, it cannot tell which those were, and all go.
#pragma once

#include "kvcache/node/inventory.h"
#include "wire/cluster.h"

namespace spate::kvcache {

class Sweep {
 public:
  Sweep(DiskId disk, Inventory& inventory, EntryIndex& index)
      : disk_(disk), inventory_(inventory), index_(index) {}

  // EBADMSG if the index is another disk's.
  Result<> load();
  // The shelves must have their settings. Returns whether the placement is a new one.
  bool follow(const wire::CacheCatalogT& catalog);
  // Looks at up to so many entries, and returns at how many.
  size_t advance(size_t budget);

 private:
  bool owns(const Shelf& shelf, const Entry& entry) const;

  const DiskId disk_;
  Inventory& inventory_;
  EntryIndex& index_;
  // The last placement for which the sweep finished, and the one that it follows.
  RoutingVersion swept_{};
  std::optional<RoutingVersion> placement_;
  std::vector<wire::CacheDisk> disks_;
  // How far it has come.
  CacheId cache_{};
  std::optional<wire::KeyDigest> key_;
};

}  // namespace spate::kvcache
