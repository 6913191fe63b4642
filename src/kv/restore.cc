#include "kv/restore.h"

#include <cerrno>
#include <span>

#include "base/random.h"
#include "kv/engine.h"
#include "kv/mutations.h"
#include "wire/codec.h"

namespace spate::kv {
namespace {

// Below every key that a store is used for.
constexpr std::string_view restore_key = "!restoring";
constexpr size_t restore_batch_bytes = 512 * kib;
constexpr size_t restore_batch_keys = 4096;

KeyRange restored_keys() { return {key_after(restore_key), KeyRange::with_prefix("").end}; }

Result<std::optional<wire::RestoreProgressT>> read_progress(Transaction& transaction) {
  const auto stored = SPATE_TRY(transaction.get(restore_key, Read::serializable));
  if (!stored) return std::nullopt;
  return SPATE_TRY(wire::decode_record<wire::RestoreProgressT>(*stored, "a restore's progress"));
}

std::unexpected<Error> taken_over() {
  return fail(ECANCELED, "another restore into the store has begun");
}

}  // namespace

Restore::Restore(Store& store) : store_(&store), progress_{.run = unique_id()} {}

Result<Restore> Restore::begin(Store& store) {
  Restore restore(store);
  SPATE_TRY(run_transaction(store, [&](Transaction& transaction) -> Result<> {
    if (!SPATE_TRY(read_progress(transaction)) &&
        !SPATE_TRY(transaction.get_range(KeyRange::with_prefix(""), 1, Read::serializable))
             .empty()) {
      return fail(ENOTEMPTY, "the store is not empty, and a restore replaces nothing");
    }
    transaction.set(restore_key, wire::encode_record(restore.progress_));
    return {};
  }));
  SPATE_TRY(restore.clear_remains());
  return restore;
}

// A page at a time, since only FoundationDB clears any range at a fixed cost.
Result<> Restore::clear_remains() {
  const auto read = [this](const KeyRange& range, size_t limit) {
    return transact(*store_, [&](Transaction& transaction) {
      return transaction.get_range(range, limit, Read::snapshot);
    });
  };
  for (KeyRange rest = restored_keys();;) {
    KeyRange cleared = rest;
    if (SPATE_TRY(take_page(read, rest)).mutations.empty()) return {};
    cleared.end = rest.begin;
    SPATE_TRY(step([&](Transaction& transaction) {
      transaction.clear_range(cleared);
      return Result<>();
    }));
  }
}

Result<> Restore::step(const std::function<Result<>(Transaction&)>& body) {
  ++progress_.transactions;
  return run_transaction(*store_, [&](Transaction& transaction) -> Result<> {
    const auto stored = SPATE_TRY(read_progress(transaction));
    if (!stored || stored->run != progress_.run) return taken_over();
    if (stored->transactions == progress_.transactions) return {};
    SPATE_TRY(body(transaction));
    transaction.set(restore_key, wire::encode_record(progress_));
    return {};
  });
}

Result<> Restore::apply(const wire::MutationsT& part) {
  for (std::span rest(part.mutations); !rest.empty();) {
    size_t count = 0;
    for (size_t bytes = 0;
         count < std::min(rest.size(), restore_batch_keys) && bytes < restore_batch_bytes;
         ++count) {
      bytes += rest[count]->key.size() + rest[count]->operand.size();
    }
    SPATE_TRY(step([&](Transaction& transaction) -> Result<> {
      for (const auto& mutation : rest.first(count)) SPATE_TRY(kv::apply(transaction, *mutation));
      return {};
    }));
    rest = rest.subspan(count);
  }
  return {};
}

Result<> Restore::finish(const std::function<Result<>(Transaction&)>& amend) {
  bool may_have_committed = false;
  return run_transaction(*store_, [&](Transaction& transaction) -> Result<> {
    const auto stored = SPATE_TRY(read_progress(transaction));
    if (!stored && may_have_committed) return {};
    if (!stored || stored->run != progress_.run) return taken_over();
    SPATE_TRY(amend(transaction));
    transaction.clear(restore_key);
    may_have_committed = true;
    return {};
  });
}

Result<> check_not_restoring(Store& store) {
  if (!SPATE_TRY(transact(store, read_progress))) return {};
  return fail(EUCLEAN, "a restore into the store has not finished; wait for it, or run it again");
}

}  // namespace spate::kv
