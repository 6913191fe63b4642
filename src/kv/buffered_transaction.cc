#include "kv/buffered_transaction.h"

#include <algorithm>
#include <cerrno>

#include "base/wait.h"

namespace spate::kv {
namespace {

using AtomicKind = WriteSet::Atomic::Kind;

// FoundationDB counts a written key in its mutation, and as both ends of a conflict range.
constexpr size_t copies_of_written_key = 3;

}  // namespace

Result<BufferedTransaction::Value> BufferedTransaction::get(std::string_view key, Read read) {
  SPATE_TRY(check_limits());
  const auto own = writes_.writes().find(key);
  const bool is_written = own != writes_.writes().end();
  if (is_written && !own->second.needs_stored_value()) return own->second.replacement;
  if (writes_.cleared_until(key) != nullptr) return std::nullopt;

  Value stored = SPATE_TRY(read_stored(key));
  if (read == Read::serializable) note_read(KeyRange::only(key));
  if (is_written) return own->second.applied_to(stored);
  return stored;
}

Result<std::vector<KeyValue>> BufferedTransaction::get_range(const KeyRange& range, size_t limit,
                                                             Read read) {
  SPATE_TRY(check_limits());
  if (limit == 0 || range.begin >= range.end) return {};
  std::vector<KeyValue> pairs = SPATE_TRY(writes_.touches(range) ? read_through_writes(range, limit)
                                                                 : read_stored(range, limit));
  if (read == Read::serializable) {
    note_read({range.begin, pairs.size() < limit ? range.end : key_after(pairs.back().key)});
  }
  return pairs;
}

// Each round takes a page of stored pairs, and the transaction's own writes among them.
Result<std::vector<KeyValue>> BufferedTransaction::read_through_writes(KeyRange range,
                                                                       size_t limit) {
  std::vector<KeyValue> pairs;
  while (pairs.size() < limit && range.begin < range.end) {
    const std::string* cleared_end = writes_.cleared_until(range.begin);
    std::vector<KeyValue> page;
    std::string page_end = cleared_end != nullptr ? std::min(*cleared_end, range.end) : range.end;
    if (cleared_end == nullptr) page = SPATE_TRY(read_stored(range, limit));
    if (page.size() == limit) page_end = key_after(page.back().key);

    std::map<std::string, Value> merged;
    for (auto& [key, value] : page) {
      if (writes_.cleared_until(key) == nullptr) merged.emplace(std::move(key), std::move(value));
    }
    const auto own_end = writes_.writes().lower_bound(page_end);
    for (auto own = writes_.writes().lower_bound(range.begin); own != own_end; ++own) {
      Value& value = merged[own->first];
      value = own->second.applied_to(value);
    }
    for (auto& [key, value] : merged) {
      if (value && pairs.size() < limit) pairs.push_back({key, *std::move(value)});
    }
    range.begin = std::move(page_end);
  }
  return pairs;
}

bool BufferedTransaction::is_getting_old() const {
  return std::chrono::steady_clock::now() > deadline_ - max_transaction_age / 2;
}

void BufferedTransaction::set(std::string_view key, std::string_view value) {
  if (admit(key, value.size())) writes_.replace(key, std::string(value));
}

void BufferedTransaction::clear(std::string_view key) {
  if (admit(key, key.size())) writes_.replace(key, std::nullopt);
}

void BufferedTransaction::clear_range(const KeyRange& range) {
  if (count(2 * (range.begin.size() + range.end.size()) + overhead_bytes)) {
    writes_.clear_range(range);
  }
}

void BufferedTransaction::add(std::string_view key, int64_t delta) {
  if (admit(key, sizeof delta)) writes_.apply(key, {AtomicKind::add, static_cast<uint64_t>(delta)});
}

void BufferedTransaction::max(std::string_view key, uint64_t value) {
  if (admit(key, sizeof value)) writes_.apply(key, {AtomicKind::max, value});
}

Result<> BufferedTransaction::commit() {
  if (writes_.empty()) return within_limits_;
  return wait_for([this](Callback<> done) { start_commit(0s, std::move(done)); });
}

void BufferedTransaction::start_commit(Duration patience, Callback<> done) {
  if (writes_.empty()) return done(within_limits_);
  count(read_bytes_);
  if (Result<> allowed = check_limits(); !allowed) return done(std::move(allowed));
  propose({std::exchange(reads_, {}), std::exchange(writes_, {}), size_bytes_, patience},
          std::move(done));
}

void BufferedTransaction::note_read(KeyRange range) {
  read_bytes_ += range.begin.size() + range.end.size() + overhead_bytes;
  reads_.push_back(std::move(range));
}

bool BufferedTransaction::admit(std::string_view key, size_t value_bytes) {
  return fits("key", key.size(), max_key_bytes) && fits("value", value_bytes, max_value_bytes) &&
         count(copies_of_written_key * key.size() + value_bytes + overhead_bytes);
}

bool BufferedTransaction::count(size_t bytes) {
  size_bytes_ += bytes;
  return fits("transaction", size_bytes_, max_transaction_bytes);
}

bool BufferedTransaction::fits(std::string_view thing, size_t bytes, size_t max_bytes) {
  if (within_limits_ && bytes > max_bytes) {
    within_limits_ =
        fail(E2BIG, "a {} of {} bytes is past the store's limit of {}", thing, bytes, max_bytes);
  }
  return within_limits_.has_value();
}

Result<> BufferedTransaction::check_limits() const {
  if (std::chrono::steady_clock::now() > deadline_) {
    return fail(EAGAIN, "the transaction is too old");
  }
  return within_limits_;
}

}  // namespace spate::kv
