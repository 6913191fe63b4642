#include "kv/postgres/range_set.h"

#include <algorithm>

#include "wire/codec.h"
#include "wire/store_generated.h"

namespace spate::kv::postgres {

RangeSet::RangeSet(std::vector<KeyRange> ranges) {
  std::ranges::sort(ranges, {}, &KeyRange::begin);
  for (KeyRange& range : ranges) {
    if (ranges_.empty() || ranges_.back().end < range.begin) {
      ranges_.push_back(std::move(range));
    } else if (ranges_.back().end < range.end) {
      ranges_.back().end = std::move(range.end);
    }
  }
}

RangeSet RangeSet::written_by(const WriteSet& writes) {
  std::vector<KeyRange> ranges;
  for (const auto& [begin, end] : writes.cleared()) ranges.push_back({begin, end});
  for (const auto& [key, write] : writes.writes()) ranges.push_back(KeyRange::only(key));
  return RangeSet(std::move(ranges));
}

Result<RangeSet> RangeSet::decode(std::string_view record) {
  auto bounds = SPATE_TRY(wire::decode_record<wire::KeyRangesT>(record, "a logged commit")).bounds;
  std::vector<KeyRange> ranges;
  for (size_t i = 0; i + 1 < bounds.size(); i += 2) {
    ranges.push_back({std::move(bounds[i]), std::move(bounds[i + 1])});
  }
  return RangeSet(std::move(ranges));
}

std::string RangeSet::encode() const {
  wire::KeyRangesT record;
  for (const auto& [begin, end] : ranges_) record.bounds.insert(record.bounds.end(), {begin, end});
  return wire::encode_record(record);
}

bool RangeSet::intersects(const RangeSet& other) const {
  const bool is_smaller = ranges_.size() <= other.ranges_.size();
  const std::vector<KeyRange>& larger = is_smaller ? other.ranges_ : ranges_;
  return std::ranges::any_of(is_smaller ? ranges_ : other.ranges_, [&](const KeyRange& range) {
    const auto next = std::ranges::upper_bound(larger, range.begin, {}, &KeyRange::end);
    return next != larger.end() && next->begin < range.end;
  });
}

}  // namespace spate::kv::postgres
