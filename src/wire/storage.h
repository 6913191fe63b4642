// The storage nodes' procedures, and the order and identity of chunks.
//
// Errors with a meaning of their own here:
//   EREMCHG  the two sides disagree on the chain: refresh the routing and retry
//   ESTALE   the grant has expired or its epoch is fenced: ask a meta server for a new one
//   ENODATA  the successor lacks an update's base: send it the whole state
//   EBADMSG  bytes fail their checksum
#pragma once

#include <compare>
#include <string>
#include <tuple>

#include "base/checksum.h"
#include "base/random.h"
#include "base/result.h"
#include "base/units.h"
#include "wire/method.h"
#include "wire/storage_generated.h"

namespace spate::wire {

inline constexpr uint32_t min_chunk_bytes = 64 * kib;
inline constexpr uint32_t max_chunk_bytes = 16 * mib;
inline constexpr size_t max_cuts_per_request = 1024;

template <>
struct Procedure<ReadRequestT> : ProcedureIs<Method::read, ReadReplyT> {};
template <>
struct Procedure<MapRequestT> : ProcedureIs<Method::map, MapReplyT> {};
template <>
struct Procedure<WriteRequestT> : ProcedureIs<Method::write, EmptyT> {};
template <>
struct Procedure<CutRequestT> : ProcedureIs<Method::cut, EmptyT> {};
template <>
struct Procedure<UpdateRequestT> : ProcedureIs<Method::update, EmptyT> {};
template <>
struct Procedure<VersionRequestT> : ProcedureIs<Method::version, VersionReplyT> {};
template <>
struct Procedure<InventoryRequestT> : ProcedureIs<Method::inventory, InventoryReplyT> {};
template <>
struct Procedure<FetchRequestT> : ProcedureIs<Method::fetch, FetchReplyT> {};
template <>
struct Procedure<VerifyRequestT> : ProcedureIs<Method::verify, VerifyReplyT> {};

inline std::strong_ordering operator<=>(const ChunkKey& a, const ChunkKey& b) {
  return std::tuple(a.chain(), a.inode(), a.index()) <=>
         std::tuple(b.chain(), b.inode(), b.index());
}

inline std::strong_ordering operator<=>(const ChunkVersion& a, const ChunkVersion& b) {
  return std::tuple(a.chain(), a.sequence()) <=> std::tuple(b.chain(), b.sequence());
}

inline ChunkKey first_key(ChainId chain) { return {InodeId::none, chain, ChunkIndex::first}; }
inline ChunkKey last_key(ChainId chain) { return {InodeId{UINT64_MAX}, chain, ChunkIndex::fence}; }

// The next possible key of the chain. No inode has the highest id.
inline ChunkKey key_after(const ChunkKey& key) {
  if (key.index() != ChunkIndex::fence) {
    return {key.inode(), key.chain(), ChunkIndex{raw(key.index()) + 1}};
  }
  return {InodeId{raw(key.inode()) + 1}, key.chain(), ChunkIndex::first};
}

inline ChecksumSalt checksum_salt(const ChunkKey& key) {
  return ChecksumSalt{mix64(mix64(raw(key.inode())) + raw(key.index()))};
}

struct ChunkKeyHash {
  size_t operator()(const ChunkKey& key) const {
    return raw(checksum_salt(key)) + raw(key.chain());
  }
};

// For messages.
inline std::string describe(const ChunkKey& key) {
  return fmt::format("chunk {} of inode {} in chain {}", raw(key.index()), raw(key.inode()),
                     raw(key.chain()));
}

}  // namespace spate::wire
