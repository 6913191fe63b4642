// The tokens in the store. A record holds no secret: that follows from it and the cluster's key.
#pragma once

#include "kv/store.h"
#include "wire/token.h"

namespace spate::meta {

// Without `valid_ms`.
Result<wire::RollReplyT> read_roll(kv::Store& store, uint64_t known_generation);

}  // namespace spate::meta
