// Answers a batch of stats and read-only opens from one snapshot, reading what they share once.
#pragma once

#include "io/clock.h"
#include "kv/store.h"
#include "meta/cutter.h"
#include "wire/meta.h"

namespace spate::meta {

// EINVAL unless there are 1 to max_lookups, each either a stat or an open that only reads.
Result<> check_lookups(const wire::LookupsRequestT& request);

// Adds outcomes to `reply`, for the lookups that have none yet. It stops early rather than outlast
// the transaction, so call it with new ones until there is an outcome for each. A failure that
// another attempt may not meet is no outcome, and fails the call. The request must be checked.
Result<> answer_lookups(kv::Transaction& transaction, const io::Clock& clock,
                        const GetRouting& routing, int64_t grant_expires_s,
                        const wire::LookupsRequestT& request, wire::LookupsReplyT& reply);

}  // namespace spate::meta
