// The embedded engine of the store: RocksDB in one folder, for one process.
#pragma once

#include <memory>
#include <string>

#include "kv/engine.h"

namespace spate::kv {

// Creates the store if the folder is missing or empty. EBUSY if another process has it open.
Result<std::unique_ptr<Engine>> open_embedded_store(const std::string& folder);

}  // namespace spate::kv
