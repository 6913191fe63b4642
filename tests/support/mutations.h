// Builds chunk mutations, and the bytes to put in them.
#pragma once

#include <algorithm>
#include <cstring>
#include <string>

#include "base/random.h"
#include "chunk/chunk_store.h"

namespace spate::testing {

inline std::string random_bytes(size_t size, uint64_t seed) {
  Random random(seed);
  std::string bytes(round_up(size, 8), '\0');
  for (size_t at = 0; at < size; at += 8) {
    const uint64_t word = random.next();
    std::memcpy(&bytes[at], &word, 8);
  }
  bytes.resize(size);
  return bytes;
}

inline Buffer in_pages(std::string_view bytes) {
  Buffer pages = Buffer::allocate_pages(bytes.size());
  if (!bytes.empty()) std::memcpy(pages.data(), bytes.data(), bytes.size());
  return pages;
}

inline wire::ChunkKey chunk_at(uint32_t index, uint64_t inode = 7, uint32_t chain = 1) {
  return {InodeId{inode}, ChainId{chain}, ChunkIndex{index}};
}

inline wire::ChunkVersion version_at(uint64_t sequence) { return {ChainVersion{1}, sequence}; }

// The version `sequence`: the first `keep_bytes` of the latest one, with `data` at `offset`.
inline chunk::Mutation make_mutation(const wire::ChunkKey& key, uint64_t sequence,
                                     uint32_t keep_bytes = 0, uint32_t offset = 0,
                                     std::string_view data = {}) {
  chunk::Mutation mutation{
      .key = key, .keep_bytes = keep_bytes, .offset = offset, .data = in_pages(data)};
  mutation.header.version = version_at(sequence);
  mutation.header.length = std::max(keep_bytes, static_cast<uint32_t>(offset + data.size()));
  mutation.checksums = block_checksums(wire::checksum_salt(key), offset, mutation.data.span());
  return mutation;
}

}  // namespace spate::testing
