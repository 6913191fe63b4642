// Loads a tree's backed files ahead of their readers.
#pragma once

#include "bucket/walk.h"

namespace spate::bucket {

struct Warmed {
  std::atomic<uint64_t> files = 0;
  std::atomic<uint64_t> bytes = 0;
  // Those that came from a bucket this time.
  std::atomic<uint64_t> fetched_bytes = 0;
  // The files that may change, and so could not be put in the client's cache.
  std::atomic<uint64_t> uncached_files = 0;
};

// If the client has a cache, that is filled too. What is there already costs the bucket nothing.
Result<> warm(const Job& job, const wire::InodeT& top, const WalkOptions& options, Warmed& total);

}  // namespace spate::bucket
