// The ordered, serializable key-value store that holds all metadata and cluster state. It has
// FoundationDB's shape and limits, on every engine.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "base/units.h"

namespace spate::kv {

// What an entry of PostgreSQL's indexes has room for.
inline constexpr size_t max_key_bytes = 2'000;
inline constexpr size_t max_value_bytes = 100'000;
inline constexpr size_t max_transaction_bytes = 10'000'000;
inline constexpr Duration max_transaction_age = 5s;

struct KeyValue {
  std::string key;
  std::string value;
};

// The least key that is greater.
inline std::string key_after(std::string_view key) { return std::string(key) + '\0'; }

// The keys from `begin` up to, but without, `end`.
struct KeyRange {
  std::string begin;
  std::string end;

  static KeyRange with_prefix(std::string_view prefix);
  static KeyRange only(std::string_view key) { return {std::string(key), key_after(key)}; }
};

// A snapshot read sees the same data, but a later change to it does not fail the commit.
enum class Read { serializable, snapshot };

// Reads see one moment of the store, with the transaction's own writes on top. One thread at a
// time. Any call fails with EAGAIN when the whole transaction should be run again.
class Transaction {
 public:
  virtual ~Transaction() = default;

  virtual Result<std::optional<std::string>> get(std::string_view key, Read read) = 0;
  // At most `limit` pairs, in key order. Fewer means that there are no more.
  virtual Result<std::vector<KeyValue>> get_range(const KeyRange& range, size_t limit,
                                                  Read read) = 0;

  // Whether reads cross a network. If so, keys that are announced by prefetch() share a round trip.
  // That is only a hint: it changes neither what is read nor what conflicts.
  virtual bool is_remote() const { return false; }
  virtual void prefetch(std::string_view /*key*/) {}
  // Work that can stop anywhere should stop once this holds, however slow its reads have been.
  virtual bool is_getting_old() const { return false; }

  virtual void set(std::string_view key, std::string_view value) = 0;
  virtual void clear(std::string_view key) = 0;
  virtual void clear_range(const KeyRange& range) = 0;
  // These treat the value as a counter (see encode_counter), an absent one as zero, and read
  // nothing, so they never conflict with each other. Addition wraps.
  virtual void add(std::string_view key, int64_t delta) = 0;
  virtual void max(std::string_view key, uint64_t value) = 0;

  // Returns once the writes are durable. EAGAIN: nothing was written. EINPROGRESS: the outcome is
  // unknown, and the writes may yet land, unless they conflict with a later commit. E2BIG: a key, a
  // value or the whole is past its limit.
  virtual Result<> commit() = 0;
};

// A transaction for a thread that must not block. A read that would have to wait for a disk or a
// network fails with EAGAIN, and so does one past a small allowance of work.
class PromptTransaction : public Transaction {
 public:
  // As commit(), but `done` gets the outcome: inside this call, or on a thread of the store, which
  // it must not block. The writes may wait for `patience` to share a sync with others. The
  // transaction can be destroyed at once.
  virtual void start_commit(Duration patience, Callback<> done) = 0;
};

// Thread-safe.
class Store {
 public:
  virtual ~Store() = default;
  virtual Result<std::unique_ptr<Transaction>> begin() = 0;
  // Null if the engine can do nothing without waiting.
  virtual std::unique_ptr<PromptTransaction> begin_prompt() { return nullptr; }

  // How many times run_transaction() has had to start again.
  uint64_t retries() const { return retries_; }
  void count_retry() { ++retries_; }

 private:
  std::atomic<uint64_t> retries_ = 0;
};

// Eight bytes, little-endian.
std::string encode_counter(uint64_t value);
Result<uint64_t> decode_counter(std::string_view value);

// Runs `body` and commits, again and again while that conflicts or its outcome is unknown, so
// `body` must be safe to repeat after it has committed. Gives EAGAIN after several seconds of that.
Result<> run_transaction(Store& store, const std::function<Result<>(Transaction&)>& body);

// run_transaction() for a body that returns a value.
template <class Body>
auto transact(Store& store, Body body) -> std::invoke_result_t<Body&, Transaction&> {
  std::optional<std::invoke_result_t<Body&, Transaction&>> outcome;
  SPATE_TRY(run_transaction(store, [&](Transaction& transaction) -> Result<> {
    outcome.emplace(body(transaction));
    if (!*outcome) return fail(outcome->error());
    return {};
  }));
  return *std::move(outcome);
}

}  // namespace spate::kv
