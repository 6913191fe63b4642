// For how long the kernel may keep the answer to one request. What a sealed tree holds and lacks is
// lent for much longer than the usual second, and unsealing waits until the loan has run out.
#pragma once

#include <algorithm>
#include <optional>

#include "fuse/mount.h"

namespace spate::fuse {

// It is taken before the answer is fetched.
struct Loan {
  static constexpr Duration wanted = 10s;
  // The kernel starts its clock a little after the reply.
  static constexpr Duration margin = 500ms;

  TimePoint asked_at;
  SealId seal = SealId::none;
  Duration length{};

  // Nothing if the ordinary rules apply.
  std::optional<double> seconds_left(TimePoint now) const {
    const Duration left = asked_at + length - margin - now;
    if (left < cache_lifetime) return std::nullopt;
    return to_seconds(left);
  }

  std::optional<double> seconds_left(const wire::InodeT& inode, TimePoint now) const {
    if (std::ranges::find(inode.seals, raw(seal)) == inode.seals.end()) return std::nullopt;
    return seconds_left(now);
  }
};

}  // namespace spate::fuse
