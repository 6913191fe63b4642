// The positions in one open directory. The kernel resumes a listing at a number and the meta
// servers after a name, so each name returned is remembered under a number of its own, which then
// means the same place however the directory changes. Past a bound on memory the oldest names are
// thinned out, and their positions are found by counting entries.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <string_view>

#include "base/units.h"

namespace spate::fuse {

class ListPositions {
 public:
  // Before the first name. Lower positions are left for "." and "..".
  static constexpr uint64_t start = 2;

  // So many entries past a name.
  struct Place {
    std::string after;
    uint64_t skip = 0;

    bool operator==(const Place&) const = default;
  };

  explicit ListPositions(size_t max_name_bytes = 8 * mib) : max_name_bytes_(max_name_bytes) {}

  Place find(uint64_t position) const;
  // The position after `name`, which is the entry that follows the position `previous`.
  uint64_t add(uint64_t previous, std::string_view name);

 private:
  // Names that were returned one after another, at consecutive positions.
  struct Run {
    std::string first;
    // Each as two bytes, the lengths of what it shares with the name before and of the rest; and
    // that rest. Empty once thinned.
    std::string others;
    uint64_t count = 1;
  };

  void thin();

  const size_t max_name_bytes_;
  std::map<uint64_t, Run> runs_;  // By first position.
  uint64_t thinned_below_ = 0;
  size_t name_bytes_ = 0;
  uint64_t last_position_ = start;
  std::string last_name_;
};

// The positions in one opening of a sealed directory. The kernel shares its listing between all
// openings, so a position is a count of entries. Only the latest names are remembered.
class CountedPositions {
 public:
  static constexpr size_t max_names = 4096;

  ListPositions::Place find(uint64_t position) const;
  uint64_t add(uint64_t previous, std::string_view name);

 private:
  uint64_t first_position_ = 0;
  std::deque<std::string> names_;
};

}  // namespace spate::fuse
