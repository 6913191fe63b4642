// FoundationDB's client library, loaded at run time, as version 630 of its C API presents it. Every
// release from 6.3 on offers that version.
#pragma once

#include <cstdint>

#include "base/result.h"

namespace spate::kv::fdb {

struct DatabaseHandle;
struct TransactionHandle;
struct FutureHandle;

// Zero for success.
using Code = int;

// The library aligns the fields of this to four bytes.
struct [[gnu::packed]] Pair {
  const char* key;
  int key_bytes;
  const char* value;
  int value_bytes;
};

enum class Option : int { urgent = 200, timeout_ms = 500, no_read_your_writes = 51 };
enum class Operation : int { add = 2, max = 12, set_versionstamped_key = 14 };
enum class Predicate : int { retryable = 50000, maybe_committed = 50001 };

// Each is the function of its name with the prefix `fdb_`.
struct Library {
  const char* (*get_error)(Code);
  int (*error_predicate)(Predicate, Code);
  const char* (*get_client_version)();

  Code (*create_database)(const char* cluster_file, DatabaseHandle**);
  void (*database_destroy)(DatabaseHandle*);
  Code (*database_create_transaction)(DatabaseHandle*, TransactionHandle**);

  void (*transaction_destroy)(TransactionHandle*);
  Code (*transaction_set_option)(TransactionHandle*, Option, const void*, int);
  FutureHandle* (*transaction_get_read_version)(TransactionHandle*);
  FutureHandle* (*transaction_get)(TransactionHandle*, const char*, int, int snapshot);
  // Each end is a key, whether an equal key counts, and an offset from the last that does.
  FutureHandle* (*transaction_get_range)(TransactionHandle*, const char*, int, int, int,
                                         const char*, int, int, int, int limit, int target_bytes,
                                         int mode, int iteration, int snapshot, int reverse);
  void (*transaction_set)(TransactionHandle*, const char*, int, const char*, int);
  void (*transaction_atomic_op)(TransactionHandle*, const char*, int, const char*, int, Operation);
  void (*transaction_clear)(TransactionHandle*, const char*, int);
  void (*transaction_clear_range)(TransactionHandle*, const char*, int, const char*, int);
  Code (*transaction_add_conflict_range)(TransactionHandle*, const char*, int, const char*, int,
                                         int is_write);
  FutureHandle* (*transaction_commit)(TransactionHandle*);

  void (*future_destroy)(FutureHandle*);
  Code (*future_block_until_ready)(FutureHandle*);
  Code (*future_get_error)(FutureHandle*);
  Code (*future_get_int64)(FutureHandle*, int64_t*);
  Code (*future_get_value)(FutureHandle*, int* is_present, const char**, int*);
  Code (*future_get_keyvalue_array)(FutureHandle*, const Pair**, int* count, int* has_more);
};

// Loads $SPATE_FDB_LIBRARY, or else libfdb_c.so, and starts its network thread, which then runs
// until the process ends. Later calls give the same outcome. Thread-safe.
Result<const Library*> load_library();

}  // namespace spate::kv::fdb
