// Which disks hold a key, by rendezvous hashing: a disk that joins or leaves moves only the keys
// that it gains or had. It is part of the stored format.
#pragma once

#include <span>
#include <vector>

#include "wire/cluster.h"
#include "wire/kvcache.h"

namespace spate::kvcache {

// Positions in `disks`: those that score highest for the key, but only one of each node. There are
// fewer than `replicas` only if there are fewer nodes.
std::vector<uint32_t> owners_of(const wire::KeyDigest& key, std::span<const wire::CacheDisk> disks,
                                uint32_t replicas);

// What each disk may hold of the cache.
uint64_t share_bytes(const wire::CacheT& cache, std::span<const wire::CacheDisk> disks);

}  // namespace spate::kvcache
