#include "wire/lock_ranges.h"

#include <algorithm>
#include <span>

namespace spate::wire {
namespace {

std::span<const LockRange> overlapping(const LockRanges& ranges, uint64_t first, uint64_t last) {
  return {std::ranges::lower_bound(ranges, first, {}, &LockRange::last),
          std::ranges::upper_bound(ranges, last, {}, &LockRange::first)};
}

std::span<const LockRange> overlapping(const LockRanges& ranges, const LockRange& range) {
  return overlapping(ranges, range.first(), range.last());
}

}  // namespace

bool is_valid(const LockRanges& ranges) {
  uint64_t next = 0;
  for (const LockRange& range : ranges) {
    if (range.first() < next || range.last() < range.first() || range.last() > last_lock_offset ||
        (range.mode() != LockMode::shared && range.mode() != LockMode::exclusive)) {
      return false;
    }
    next = range.last() + 1;
  }
  return true;
}

void assign(LockRanges& ranges, const LockRange& range) {
  const auto touched =
      overlapping(ranges, std::max<uint64_t>(range.first(), 1) - 1, range.last() + 1);
  LockRanges pieces;
  const auto add = [&](uint64_t first, uint64_t last, LockMode mode) {
    if (mode == LockMode::none) return;
    if (!pieces.empty() && pieces.back().mode() == mode && pieces.back().last() + 1 == first) {
      pieces.back().mutate_last(last);
    } else {
      pieces.emplace_back(first, last, mode);
    }
  };
  if (!touched.empty() && touched.front().first() < range.first()) {
    add(touched.front().first(), range.first() - 1, touched.front().mode());
  }
  add(range.first(), range.last(), range.mode());
  if (!touched.empty() && touched.back().last() > range.last()) {
    add(range.last() + 1, touched.back().last(), touched.back().mode());
  }
  const auto start = ranges.begin() + (touched.data() - ranges.data());
  ranges.insert(ranges.erase(start, start + std::ssize(touched)), pieces.begin(), pieces.end());
}

void strengthen(LockRanges& ranges, const LockRange& range) {
  const auto touched = overlapping(ranges, range);
  const LockRanges before(touched.begin(), touched.end());
  assign(ranges, range);
  for (const LockRange& held : before) {
    if (held.mode() > range.mode()) assign(ranges, held);
  }
}

std::optional<LockRange> find_obstacle(const LockRanges& ranges, const LockRange& wanted) {
  if (wanted.mode() == LockMode::none) return std::nullopt;
  for (const LockRange& held : overlapping(ranges, wanted)) {
    if (std::max(held.mode(), wanted.mode()) == LockMode::exclusive) return held;
  }
  return std::nullopt;
}

bool covers(const LockRanges& ranges, const LockRange& wanted) {
  uint64_t next = wanted.first();
  for (const LockRange& held : overlapping(ranges, wanted)) {
    if (held.first() > next || held.mode() < wanted.mode()) return false;
    next = held.last() + 1;
  }
  return next > wanted.last();
}

bool exceeds(const LockRanges& ranges, const LockRange& range) {
  return std::ranges::any_of(overlapping(ranges, range),
                             [&](const LockRange& held) { return held.mode() > range.mode(); });
}

}  // namespace spate::wire
