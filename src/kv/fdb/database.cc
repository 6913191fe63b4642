#include "kv/fdb/database.h"

#include <algorithm>
#include <cerrno>
#include <climits>
#include <span>

namespace spate::kv::fdb {
namespace {

constexpr Code timed_out = 1031;
constexpr Code transaction_too_large = 2101;
constexpr Code value_too_large = 2103;
constexpr int exact_streaming = 0;

int length_of(std::string_view bytes) { return static_cast<int>(bytes.size()); }

}  // namespace

Result<Database> Database::open(const std::string& cluster_file, std::string name) {
  const Library& library = *SPATE_TRY(load_library());
  DatabaseHandle* handle = nullptr;
  if (const Code code = library.create_database(cluster_file.c_str(), &handle); code != 0) {
    return fail(EINVAL, "{}: {}", name, library.get_error(code));
  }
  return Database(library, handle, std::move(name));
}

Result<NativeTransaction> NativeTransaction::begin(const Database& database, bool is_urgent) {
  const Library& library = *database.library_;
  TransactionHandle* handle = nullptr;
  const Code code = library.database_create_transaction(database.handle_.get(), &handle);
  NativeTransaction transaction(database, handle);
  SPATE_TRY(transaction.check(code));
  const auto set_option = [&](Option option, const int64_t* value = nullptr) {
    return transaction.check(library.transaction_set_option(handle, option, value,
                                                            value != nullptr ? sizeof *value : 0));
  };
  constexpr int64_t timeout_ms = max_transaction_age / 1ms;
  SPATE_TRY(set_option(Option::no_read_your_writes));
  SPATE_TRY(set_option(Option::timeout_ms, &timeout_ms));
  if (is_urgent) SPATE_TRY(set_option(Option::urgent));
  return transaction;
}

Result<uint64_t> NativeTransaction::read_version() {
  const Future future = own(library_->transaction_get_read_version(handle_.get()));
  SPATE_TRY(check(await(future)));
  int64_t version = 0;
  SPATE_TRY(check(library_->future_get_int64(future.get(), &version)));
  return static_cast<uint64_t>(version);
}

NativeTransaction::Future NativeTransaction::start_get(const std::string& key) {
  return own(library_->transaction_get(handle_.get(), key.data(), length_of(key), /*snapshot=*/1));
}

Result<std::optional<std::string>> NativeTransaction::finish_get(const Future& future) {
  SPATE_TRY(check(await(future)));
  int is_present = 0;
  const char* value = nullptr;
  int value_bytes = 0;
  SPATE_TRY(check(library_->future_get_value(future.get(), &is_present, &value, &value_bytes)));
  if (is_present == 0) return std::nullopt;
  return std::string(value, value_bytes);
}

Result<std::vector<KeyValue>> NativeTransaction::get_range(KeyRange range, size_t limit) {
  std::vector<KeyValue> pairs;
  for (int has_more = 1; has_more != 0 && pairs.size() < limit;) {
    const auto wanted = static_cast<int>(std::min<size_t>(limit - pairs.size(), INT_MAX));
    // Each end is the first key that is not less.
    const Future future = own(library_->transaction_get_range(
        handle_.get(), range.begin.data(), length_of(range.begin), 0, 1, range.end.data(),
        length_of(range.end), 0, 1, wanted, /*target_bytes=*/0, exact_streaming, /*iteration=*/0,
        /*snapshot=*/1, /*reverse=*/0));
    SPATE_TRY(check(await(future)));
    const Pair* found = nullptr;
    int count = 0;
    SPATE_TRY(check(library_->future_get_keyvalue_array(future.get(), &found, &count, &has_more)));
    for (const Pair& pair : std::span(found, count)) {
      pairs.push_back(
          {std::string(pair.key, pair.key_bytes), std::string(pair.value, pair.value_bytes)});
    }
    if (count > 0) range.begin = key_after(pairs.back().key);
  }
  return pairs;
}

Result<> NativeTransaction::note_read(const KeyRange& range) {
  return check(library_->transaction_add_conflict_range(handle_.get(), range.begin.data(),
                                                        length_of(range.begin), range.end.data(),
                                                        length_of(range.end), /*is_write=*/0));
}

void NativeTransaction::set(const std::string& key, const std::string& value) {
  library_->transaction_set(handle_.get(), key.data(), length_of(key), value.data(),
                            length_of(value));
}

void NativeTransaction::clear(const std::string& key) {
  library_->transaction_clear(handle_.get(), key.data(), length_of(key));
}

void NativeTransaction::clear_range(const KeyRange& range) {
  library_->transaction_clear_range(handle_.get(), range.begin.data(), length_of(range.begin),
                                    range.end.data(), length_of(range.end));
}

void NativeTransaction::apply(Operation operation, const std::string& key,
                              const std::string& operand) {
  library_->transaction_atomic_op(handle_.get(), key.data(), length_of(key), operand.data(),
                                  length_of(operand), operation);
}

Result<> NativeTransaction::commit() {
  const Code code = await(own(library_->transaction_commit(handle_.get())));
  Result<> outcome = check(code);
  if (code == timed_out || library_->error_predicate(Predicate::maybe_committed, code) != 0) {
    outcome.error().code = EINPROGRESS;
  }
  return outcome;
}

Code NativeTransaction::await(const Future& future) const {
  const Code code = library_->future_block_until_ready(future.get());
  return code != 0 ? code : library_->future_get_error(future.get());
}

Result<> NativeTransaction::check(Code code) const {
  if (code == 0) return {};
  if (code == timed_out) {
    // A library of another version than the cluster's waits in silence.
    const std::string_view version = library_->get_client_version();
    return fail(EAGAIN,
                "{}: no answer in {:g} s; check that the database is available, and that its "
                "version suits the client library's, {}",
                database_->name(), to_seconds(max_transaction_age),
                version.substr(0, version.find(',')));
  }
  int number = library_->error_predicate(Predicate::retryable, code) != 0 ? EAGAIN : EIO;
  if (code >= transaction_too_large && code <= value_too_large) number = E2BIG;
  return fail(number, "{}: {}", database_->name(), library_->get_error(code));
}

}  // namespace spate::kv::fdb
