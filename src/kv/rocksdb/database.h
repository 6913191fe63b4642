// What the RocksDB engines share: the base options, opening a folder, durable writes and errors. It
// includes RocksDB's headers, so only this folder's sources include it.
#pragma once

#include <rocksdb/db.h>

#include <memory>
#include <string>
#include <string_view>

#include "base/files.h"
#include "base/result.h"

namespace spate::kv {

// Bloom filters, no compression and few log files. Memory stays within about twice
// `memtable_bytes` plus `cache_bytes`.
rocksdb::Options base_options(size_t memtable_bytes, size_t cache_bytes);

// An open database and the lock on its folder. Use it as a pointer to the rocksdb::DB.
class Database {
 public:
  // Creates the database if the folder is missing or empty. `kind` is one word, such as "store",
  // that marks the folder. EBUSY: it is open elsewhere. ENOTEMPTY: the folder holds something else,
  // and is left untouched. EBADMSG: it is damaged, or has lost an acknowledged write.
  static Result<Database> open(const std::string& folder, std::string_view kind,
                               rocksdb::Options options);
  static bool exists(const std::string& folder, std::string_view kind);

  // Returns once the batch is durable. One thread at a time.
  Result<> write(rocksdb::WriteBatch& batch) const;

  rocksdb::DB* operator->() const { return database_.get(); }
  rocksdb::DB* get() const { return database_.get(); }

  // Turns a failure into an error that names the folder: ENOSPC, EBADMSG for damage or a missing
  // file, EPROTONOSUPPORT, or EIO.
  Result<> check(const rocksdb::Status& status) const;

 private:
  Database() = default;
  Result<> recover(const std::string& folder, rocksdb::Options options, uint64_t acknowledged);

  std::string name_;
  FileDescriptor lock_;  // Declared first, so released last.
  FileDescriptor witness_;
  std::unique_ptr<rocksdb::DB> database_;
};

}  // namespace spate::kv
