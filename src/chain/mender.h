// Reads a whole version of a chunk, and takes any block that fails its checksum from another
// replica. Blocks are matched by their checksums, so a peer need not have the same version, and two
// replicas that are damaged in different places can mend each other.
#pragma once

#include <functional>
#include <vector>

#include "chunk/chunk_store.h"

namespace spate::chain {

struct Mended {
  chunk::ChunkBytes bytes;
  bool changed = false;  // They are better than what this disk holds.
  bool damaged = false;  // Some block is right on no replica.
};

// Gives another replica's copy, of the same version if it can, in the memory provided, perhaps
// inside the call.
using Peer =
    std::function<void(Buffer into, Callback<std::pair<wire::ChunkVersion, chunk::ChunkBytes>>)>;

// `find_peers` is called only if they are needed. While one cannot be reached, a block is not given
// up for lost: the result is EAGAIN.
void load_mended(chunk::ChunkStore& store, const wire::ChunkKey& key,
                 const wire::ChunkHeaderT& header, std::function<std::vector<Peer>()> find_peers,
                 Callback<Mended> done);

}  // namespace spate::chain
