// The storage nodes' procedures for the KV cache, and how a value is cut into parts.
//
// Errors with a meaning of their own here:
//   EREMCHG  the caller's catalogue is old: refresh the routing
//   EBUSY    the placement has not settled, so nothing may change yet
//   EAGAIN   the disk is not ready
#pragma once

#include <algorithm>
#include <compare>
#include <utility>

#include "base/units.h"
#include "wire/kvcache_generated.h"
#include "wire/method.h"

namespace spate::wire {

inline constexpr uint32_t max_cache_value_bytes = 64 * mib;
inline constexpr uint32_t cache_part_bytes = 2 * mib;
inline constexpr size_t max_cache_items = 1024;  // In one request.

template <>
struct Procedure<CacheGetRequestT> : ProcedureIs<Method::cache_get, CacheGetReplyT> {};
template <>
struct Procedure<CachePutRequestT> : ProcedureIs<Method::cache_put, CachePutReplyT> {};
template <>
struct Procedure<CacheDeleteRequestT> : ProcedureIs<Method::cache_delete, CacheDeleteReplyT> {};
template <>
struct Procedure<CacheStatsRequestT> : ProcedureIs<Method::cache_stats, CacheStatsT> {};

constexpr uint32_t parts_in(uint32_t length) {
  return round_up(length, cache_part_bytes) / cache_part_bytes;
}

// Zero past the end.
constexpr uint32_t part_length(uint32_t length, uint32_t part) {
  if (part >= parts_in(length)) return 0;
  return std::min(cache_part_bytes, length - part * cache_part_bytes);
}

inline std::strong_ordering operator<=>(const KeyDigest& a, const KeyDigest& b) {
  return std::pair(a.high(), a.low()) <=> std::pair(b.high(), b.low());
}

}  // namespace spate::wire
