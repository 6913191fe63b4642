// The FoundationDB engine of the store. See docs/formats/stores.md.
#pragma once

#include <memory>
#include <string>

#include "kv/engine.h"

namespace spate::kv {

// `location` is CLUSTER_FILE, or CLUSTER_FILE?prefix=NAME for one of several stores in a cluster.
// ELIBACC if the client library cannot be loaded.
Result<std::unique_ptr<Engine>> open_fdb_store(const std::string& location);

}  // namespace spate::kv
