// Writes in the form in which they are sent and stored.
#pragma once

#include "kv/write_set.h"
#include "wire/store_generated.h"

namespace spate::kv {

wire::MutationsT to_mutations(const WriteSet& writes);

// EBADMSG if it is of no known kind, or its operand does not suit its kind.
Result<> apply(Transaction& transaction, const wire::MutationT& mutation);

}  // namespace spate::kv
