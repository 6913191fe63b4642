// Whether an inode's mode lets a caller in. The meta servers go by it, and so do the clients that
// answer for them from a manifest.
#pragma once

#include <algorithm>

#include "wire/meta_generated.h"

namespace spate::wire {

// The bits of one digit of a mode.
inline constexpr uint32_t may_read = 4;
inline constexpr uint32_t may_write = 2;
inline constexpr uint32_t may_search = 1;

// Root, and a caller whom the kernel has checked, may do all.
inline bool is_privileged(const CallerT& caller) { return caller.checked || caller.uid == 0; }

inline bool is_in_group(const CallerT& caller, uint32_t gid) {
  return caller.gid == gid || std::ranges::find(caller.groups, gid) != caller.groups.end();
}

// Whether the caller has all of `wanted`.
inline bool has_access(const CallerT& caller, const InodeT& inode, uint32_t wanted) {
  if (is_privileged(caller)) return true;
  uint32_t allowed = inode.mode;
  if (caller.uid == inode.uid) {
    allowed >>= 6;
  } else if (is_in_group(caller, inode.gid)) {
    allowed >>= 3;
  }
  return (allowed & wanted) == wanted;
}

}  // namespace spate::wire
