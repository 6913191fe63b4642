// Keeps zeros written ahead of the end of RocksDB's log. Syncing an append must also store the
// file's new size and blocks, which doubles its cost at the least; syncing an overwrite need not.
// RocksDB skips such zeros when it reads a log.
#pragma once

#include <rocksdb/env.h>

namespace spate::kv {

// The default environment, but for that. It lasts as long as the process.
rocksdb::Env* prewritten_log_environment();

}  // namespace spate::kv
