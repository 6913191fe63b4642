// The keys of a FoundationDB cluster that share a prefix, as a store of their own.
#pragma once

#include "kv/fdb/database.h"

namespace spate::kv::fdb {

// May add to a transaction that is about to commit `writes`, which count as `size_bytes`.
using BeforeCommit =
    std::function<Result<>(NativeTransaction&, const WriteSet& writes, size_t size_bytes)>;

class Subspace final : public Store {
 public:
  Subspace(const Database& database, std::string prefix, BeforeCommit before_commit = nullptr)
      : database_(database), prefix_(std::move(prefix)), before_commit_(std::move(before_commit)) {}

  const std::string& prefix() const { return prefix_; }
  Result<std::unique_ptr<Transaction>> begin() override { return begin(/*is_urgent=*/false); }
  Result<std::unique_ptr<Transaction>> begin(bool is_urgent);

  // Of a transaction that began in a Subspace. About a million versions pass in a second.
  static Result<uint64_t> read_version(Transaction& transaction);

 private:
  class PrefixedTransaction;

  const Database& database_;
  const std::string prefix_;
  const BeforeCommit before_commit_;
};

}  // namespace spate::kv::fdb
