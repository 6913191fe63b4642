// How commands name and open a metadata store.
#pragma once

#include <memory>
#include <string>

#include "kv/engines/store_url.h"

namespace spate::cli {

// Unlike a flag, it keeps a password out of the list of processes.
inline constexpr const char* store_variable = "SPATE_STORE";

// The value of --store, or else of the variable.
Result<std::string> store_or_default(const std::string& flag);

// ENOENT, rather than a new store, if it holds no cluster.
Result<std::unique_ptr<kv::Engine>> open_existing_store(const kv::StoreUrl& url);

}  // namespace spate::cli
