// The Index on RocksDB, in about 100 MiB of memory. It writes on a thread of its own.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "kv/index.h"

namespace spate::kv {

struct EmbeddedIndexOptions {
  std::string folder;
  // Whether to make the index if it is missing, or finish making it.
  bool create = false;
  // Runs a task on the index's owner. Called from the writing thread, until the index is gone.
  std::function<void(Task)> post;
};

// EBADMSG if the index is damaged or has lost an acknowledged batch.
Result<std::unique_ptr<Index>> open_embedded_index(EmbeddedIndexOptions options);

}  // namespace spate::kv
