// Sorts, makes and checks GraySort's records. Every rank calls the same function with the same
// arguments, and only the leader's result is filled in.
#pragma once

#include <optional>

#include "sort/job.h"
#include "sort/records.h"

namespace spate::sort {

struct Written {
  uint64_t records = 0;
  uint64_t parts = 0;
};

// Records with equal keys keep their order.
Result<Written> sort_records(Job& job, const Path& from, const Path& to);

Result<Written> generate_records(Job& job, uint64_t records, Shape shape, const Path& to);

struct Survey {
  uint64_t records = 0;
  Checksum checksum = 0;
  // The first record whose key is less than the one before it.
  std::optional<std::string> disorder;
};

// One for each path. Several ranks meet beside the last.
Result<std::vector<Survey>> survey_records(Job& job, const std::vector<Path>& paths);

}  // namespace spate::sort
