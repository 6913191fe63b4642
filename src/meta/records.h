// Reading records from the store: one by its key, or a range page by page.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kv/store.h"
#include "wire/codec.h"
#include "wire/meta_records_generated.h"

namespace spate::meta {

// Whether the error is about one record, rather than about the store.
inline bool is_damage(const Error& error) {
  return error.code == EBADMSG || error.code == EPROTONOSUPPORT;
}

// `name` says in an error what the record is.
template <class Record>
Result<std::optional<Record>> read_record(kv::Transaction& transaction, std::string_view key,
                                          std::string_view name,
                                          kv::Read read = kv::Read::serializable) {
  const std::optional<std::string> stored = SPATE_TRY(transaction.get(key, read));
  if (!stored) return std::nullopt;
  return SPATE_TRY(wire::decode_record<Record>(*stored, name));
}

// The first seal and the first link each raise the store's format, which shuts out the releases
// that would ignore them.
inline constexpr uint32_t format_with_seals = 2;
inline constexpr uint32_t format_with_buckets = 3;
Result<> raise_format(kv::Transaction& transaction, uint32_t version);

// Zero if it is absent.
Result<uint64_t> read_counter(kv::Transaction& transaction, std::string_view key, kv::Read read);

// run_transaction() for background work that can stop anywhere. Each attempt gets half the limit of
// the one before, so that a batch which meets busy records, or takes too long, still gets through.
Result<> run_batch(kv::Store& store, size_t limit,
                   const std::function<Result<>(kv::Transaction&, size_t limit)>& body);

// Goes round and round a range of any size, a transaction a page. Records that stay in a queue so
// never hide those behind them.
class Sweep {
 public:
  explicit Sweep(kv::KeyRange range) : range_(std::move(range)), position_(range_.begin) {}

  Result<std::vector<kv::KeyValue>> next_page(kv::Store& store, size_t limit);
  // Whether the last page reached the end, so that the next begins a new lap.
  bool at_start() const { return position_ == range_.begin; }
  void skip_to(std::string key) { position_ = std::move(key); }

 private:
  kv::KeyRange range_;
  std::string position_;
};

}  // namespace spate::meta
