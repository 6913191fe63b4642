// Putting and deleting values, on all of their replicas at once.
#pragma once

#include "kvcache/exchange.h"

namespace spate::kvcache {

// Each succeeds if every replica has it. Requires values of a length that a cache can hold.
std::vector<Result<>> put_values(Exchange& exchange, std::span<const wire::KeyDigest> keys,
                                 std::span<const Buffer> values);

// Sets `found` for each key that a replica had. Fails if any replica did not confirm.
Result<> delete_values(Exchange& exchange, std::span<const wire::KeyDigest> keys,
                       std::vector<bool>& found);

}  // namespace spate::kvcache
