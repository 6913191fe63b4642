// Which chain holds each chunk of a file. This is part of the stored format.
#pragma once

#include <cstdint>
#include <vector>

#include "base/result.h"
#include "cluster/routing.h"
#include "wire/meta.h"

namespace spate::cluster {

inline constexpr uint32_t default_chunk_bytes = 1 * mib;
inline constexpr uint32_t default_stripe_width = 16;
inline constexpr uint32_t max_stripe_width = 1024;

// The positions in its chain table of a file's chains: `stripe_width` distinct ones below
// `table_size`, drawn by `seed`. Requires a width no larger than the size.
std::vector<uint32_t> stripe_positions(const wire::Layout& layout);

// A file's chains: chunk i lies on the one at i modulo their number. Fails with EREMCHG if
// `routing` is older than the layout, and EBADMSG if the layout makes no sense.
Result<std::vector<ChainId>> stripe_chains(const wire::Layout& layout, const Routing& routing);

// The longest that a file of this layout can be.
constexpr uint64_t max_file_bytes(uint32_t chunk_bytes) {
  return uint64_t{chunk_bytes} * raw(ChunkIndex::fence);
}

}  // namespace spate::cluster
