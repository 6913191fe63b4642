// A FoundationDB cluster and its transactions, as objects that own their handles and give Results.
#pragma once

#include <memory>
#include <string>

#include "kv/fdb/library.h"
#include "kv/store.h"
#include "kv/write_set.h"

namespace spate::kv::fdb {

template <class Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle*)>;

// Thread-safe.
class Database {
 public:
  // Does not wait to connect. `name` is for error messages.
  static Result<Database> open(const std::string& cluster_file, std::string name);

  const std::string& name() const { return name_; }

 private:
  friend class NativeTransaction;

  Database(const Library& library, DatabaseHandle* handle, std::string name)
      : library_(&library), handle_(handle, library.database_destroy), name_(std::move(name)) {}

  const Library* library_;
  Owned<DatabaseHandle> handle_;
  std::string name_;
};

// Its reads do not see its writes, and conflict only if they are noted. Every call that waits fails
// once it is kv::max_transaction_age old. One thread at a time.
class NativeTransaction {
 public:
  using Future = Owned<FutureHandle>;

  static Result<NativeTransaction> begin(const Database& database, bool is_urgent);

  Result<uint64_t> read_version();
  Future start_get(const std::string& key);
  Result<std::optional<std::string>> finish_get(const Future& future);
  Result<std::vector<KeyValue>> get_range(KeyRange range, size_t limit);
  Result<> note_read(const KeyRange& range);

  void set(const std::string& key, const std::string& value);
  void clear(const std::string& key);
  void clear_range(const KeyRange& range);
  void apply(Operation operation, const std::string& key, const std::string& operand);
  // Its errors are those of kv::Transaction::commit().
  Result<> commit();

 private:
  NativeTransaction(const Database& database, TransactionHandle* handle)
      : database_(&database),
        library_(database.library_),
        handle_(handle, library_->transaction_destroy) {}

  Future own(FutureHandle* future) const { return {future, library_->future_destroy}; }
  Code await(const Future& future) const;
  Result<> check(Code code) const;

  const Database* database_;
  const Library* library_;
  Owned<TransactionHandle> handle_;
};

}  // namespace spate::kv::fdb
