// Maps and punches the holes of an open file. These calls block, and know only of the writes that
// storage already has, in the chains that the file's attributes say it has reached.
#pragma once

#include "client/data_map.h"
#include "client/file.h"

namespace spate::client {

// Up to `end`. The file must outlive it.
DataMap map_of(File& file, uint64_t end);

// Visits only the chunks that have data in the range. Whatever the outcome, the next publish tells
// of the change.
Result<> punch_range(File& file, DataMap::Range range, const Permit& permit);

// One round of that, each range within a chunk. It counts as an unfinished write from before
// `permit` is asked, so that the loss of a lock drops it with the buffered ones.
Result<> punch_chunks(File& file, const std::vector<DataMap::Range>& ranges, const Permit& permit);

}  // namespace spate::client
