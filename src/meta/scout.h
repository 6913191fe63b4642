// Makes many independent reads share their round trips to a remote store, while the code that does
// them stays plain and sequential.
#pragma once

#include <functional>

#include "kv/store.h"

namespace spate::meta {

using ScoutedJob = std::function<void(kv::Transaction&, size_t number)>;

// Prefetches what `count` jobs will read, by running them in waves. Each is stopped, by a failed
// read, at the first key that it has not asked for before; those keys are then fetched together. So
// a job must have no effect but its writes, which are ignored. Does nothing if the store is local.
void scout(kv::Transaction& transaction, size_t count, const ScoutedJob& job);

}  // namespace spate::meta
