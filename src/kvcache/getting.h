// Finding and reading values, in one request or a few to each disk. Whatever fails is a miss.
#pragma once

#include "kvcache/exchange.h"

namespace spate::kvcache {

// The length of each value, or zero. All the replicas are asked at once.
std::vector<uint32_t> find_values(Exchange& exchange, std::span<const wire::KeyDigest> keys);

// The same, with each value that fits read into its buffer and verified. The replicas are asked in
// turn, and one that sends bad bytes is told to delete them.
std::vector<uint32_t> read_values(Exchange& exchange, std::span<const wire::KeyDigest> keys,
                                  std::span<const Buffer> into);

}  // namespace spate::kvcache
