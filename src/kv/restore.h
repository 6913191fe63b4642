// Fills an empty store with the parts of a copy. That takes many transactions, so the store is
// marked meanwhile: it is not served, and a later restore starts it afresh.
#pragma once

#include "kv/store.h"
#include "wire/store_generated.h"

namespace spate::kv {

class Restore {
 public:
  // ENOTEMPTY if the store holds anything but an unfinished restore.
  static Result<Restore> begin(Store& store);

  // These give ECANCELED if another restore has taken the store over.
  Result<> apply(const wire::MutationsT& part);
  // `amend` runs in the transaction that takes the mark away.
  Result<> finish(const std::function<Result<>(Transaction&)>& amend);

 private:
  explicit Restore(Store& store);

  // Runs `body` exactly once, even if the outcome of its commit is unknown.
  Result<> step(const std::function<Result<>(Transaction&)>& body);
  Result<> clear_remains();

  Store* store_;
  wire::RestoreProgressT progress_;
};

// EUCLEAN if a restore into the store is under way, or was cut short.
Result<> check_not_restoring(Store& store);

}  // namespace spate::kv
