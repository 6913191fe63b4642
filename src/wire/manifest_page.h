// One page of a manifest: sorted records, each stored as its difference from the one before, and
// searched in place. See docs/formats/manifest.md.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace spate::wire {

// Records sort by their number, and then by their name.
struct PageRecord {
  uint64_t number = 0;
  std::string name;
  // Those that are as in the record before take no room.
  std::array<uint64_t, 25> values{};
  std::string text;
};

class PageBuilder {
 public:
  void add(const PageRecord& record);
  uint32_t count() const { return count_; }
  size_t size_bytes() const { return bytes_.size(); }
  // Gives the page, and begins another.
  std::string finish();

 private:
  std::string bytes_;
  std::vector<uint32_t> group_offsets_;
  uint32_t count_ = 0;
  PageRecord previous_;
};

// Safe on any bytes, which must outlive it. What makes no sense gives EBADMSG.
class PageCursor {
 public:
  static Result<PageCursor> open(std::string_view page);

  uint32_t count() const { return count_; }

  // Each moves to a record, and says whether there is one. next() begins with the first.
  Result<bool> next();
  Result<bool> seek(uint64_t index);
  // To the first that does not sort before this key.
  Result<bool> seek(uint64_t number, std::string_view name);

  const PageRecord& record() const { return record_; }
  uint32_t index() const { return next_index_ - 1; }

 private:
  std::string_view records_;
  std::string_view group_offsets_;
  uint32_t count_ = 0;

  uint32_t next_index_ = 0;
  std::string_view unread_;
  PageRecord record_;
};

}  // namespace spate::wire
