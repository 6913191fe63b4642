// Exports what is new or changed under a linked directory, and gives back the space of what the
// bucket holds.
#pragma once

#include "bucket/walk.h"

namespace spate::bucket {

struct Tally {
  void add(uint64_t more_bytes) {
    ++files;
    bytes += more_bytes;
  }

  std::atomic<uint64_t> files = 0;
  std::atomic<uint64_t> bytes = 0;
};

struct Tiered {
  std::string describe() const;

  Tally exported;
  Tally released;
  // Left for another time: open, sealed before they were ever released, or changed meanwhile.
  Tally busy;
};

// `patience` is for another run of the link to end.
Result<> tier(const Job& job, const wire::InodeT& directory, const std::string& shown,
              const wire::TierRulesT& rules, Duration patience, Tiered& total);

struct Holdings {
  Tally unexported;
  // In the bucket; and how much of those the storage nodes have too, by an estimate.
  Tally in_bucket;
  std::atomic<uint64_t> loaded_bytes = 0;
};

Result<> survey(const Job& job, const wire::InodeT& directory, const std::string& shown,
                Holdings& total);

}  // namespace spate::bucket
