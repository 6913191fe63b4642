// A set of keys, as ranges: what a transaction has read, or a commit has written.
#pragma once

#include <vector>

#include "kv/write_set.h"

namespace spate::kv::postgres {

class RangeSet {
 public:
  // They may overlap, and come in any order.
  explicit RangeSet(std::vector<KeyRange> ranges);
  static RangeSet written_by(const WriteSet& writes);

  static Result<RangeSet> decode(std::string_view record);
  std::string encode() const;

  const std::vector<KeyRange>& ranges() const { return ranges_; }
  bool intersects(const RangeSet& other) const;

 private:
  // Disjoint, and in order.
  std::vector<KeyRange> ranges_;
};

}  // namespace spate::kv::postgres
