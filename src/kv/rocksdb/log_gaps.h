// Finds the damage to its log that RocksDB reads past. It takes a record's header of zeros for
// unused room and goes on at the next block, so the batches in between would be lost without a
// word.
#pragma once

#include <string>

#include "base/result.h"

namespace spate::kv {

// EBADMSG if, in a log of the database in `folder`, a batch begins after such zeros. No power cut
// does that, since a batch is begun only once the one before it is durable.
Result<> check_logs_for_gaps(const std::string& folder);

}  // namespace spate::kv
