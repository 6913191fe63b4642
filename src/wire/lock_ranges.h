// The arithmetic of locked ranges, which clients and meta servers share.
#pragma once

#include <optional>
#include <vector>

#include "wire/lease.h"

namespace spate::wire {

// The highest offset that a lock can cover, and the end of one that has no length.
inline constexpr uint64_t last_lock_offset = INT64_MAX;

// In order and without overlaps. None has the mode `none`, and neighbours of one mode are merged.
using LockRanges = std::vector<LockRange>;

inline LockRange whole_file(LockMode mode) { return {0, last_lock_offset, mode}; }

bool is_valid(const LockRanges& ranges);

// Gives the bytes of `range` its mode, splitting and merging as fcntl(2) does.
void assign(LockRanges& ranges, const LockRange& range);
// assign(), but leaves exclusive bytes as they are.
void strengthen(LockRanges& ranges, const LockRange& range);

// The first of `ranges` that keeps someone else from taking `wanted`.
std::optional<LockRange> find_obstacle(const LockRanges& ranges, const LockRange& wanted);
// Whether every byte of `wanted` is held in its mode or a stronger one.
bool covers(const LockRanges& ranges, const LockRange& wanted);
// Whether any byte of `range` is held in a stronger mode than its own.
bool exceeds(const LockRanges& ranges, const LockRange& range);

}  // namespace spate::wire
