#include "kv/rocksdb/embedded_store.h"

#include <rocksdb/perf_context.h>
#include <rocksdb/write_batch.h>

#include <algorithm>
#include <atomic>
#include <cerrno>

#include "base/memory_limit.h"
#include "base/wait.h"
#include "kv/rocksdb/database.h"
#include "kv/rocksdb/group_commit.h"
#include "kv/write_set.h"

namespace spate::kv {
namespace {

// The pairs that a prompt transaction may read, and the dead ones that a scan of its may step over.
constexpr size_t prompt_allowance = 256;
// Range tombstones slow down every read, so a range with fewer keys is cleared key by key.
constexpr size_t max_point_deletes = 16384;
// Once scans have stepped over this many tombstones, a flush is cheaper than going on.
constexpr uint64_t tombstone_steps_per_flush = 500'000;

using Value = std::optional<std::string>;

TimePoint now() { return std::chrono::steady_clock::now(); }

// Inode keys are scattered, so once they outgrow the cache nearly every read of one loads a block.
// It fills only as it is used.
size_t block_cache_bytes() {
  return std::clamp<size_t>(memory_limit_bytes() / 16, 128 * mib, 8 * gib);
}

// For the same reason each flush overlaps the whole store, so fewer and larger ones cost less.
size_t memtable_bytes() {
  return std::clamp<size_t>(memory_limit_bytes() / 256, 32 * mib, 128 * mib);
}

std::unexpected<Error> not_at_hand() { return fail(EAGAIN, "the read would have to wait"); }

std::string key_after(std::string_view key) { return std::string(key) + '\0'; }

// The stored pairs of a range, in order. The range must outlive the scan.
class Scan {
 public:
  Scan(const Database& database, rocksdb::ReadOptions options, std::string_view begin,
       std::string_view end, std::atomic<uint64_t>& tombstone_steps)
      : end_(end), tombstone_steps_(tombstone_steps) {
    options.iterate_upper_bound = &end_;
    iterator_.reset(database->NewIterator(options));
    iterator_->Seek(begin);
  }
  ~Scan() { tombstone_steps_ += steps_on_this_thread() - steps_before_; }

  rocksdb::Iterator* operator->() const { return iterator_.get(); }

 private:
  static uint64_t steps_on_this_thread() {
    return rocksdb::get_perf_context()->internal_delete_skipped_count;
  }

  const rocksdb::Slice end_;
  std::atomic<uint64_t>& tombstone_steps_;
  const uint64_t steps_before_ = steps_on_this_thread();
  std::unique_ptr<rocksdb::Iterator> iterator_;
};

class EmbeddedStore final : public Store {
 public:
  explicit EmbeddedStore(Database database) : database_(std::move(database)) {}

  Result<std::unique_ptr<Transaction>> begin() override;
  std::unique_ptr<PromptTransaction> begin_prompt() override;

  Result<Value> get(const rocksdb::ReadOptions& options, std::string_view key) const {
    std::string value;
    const rocksdb::Status status = database_->Get(options, key, &value);
    if (status.IsNotFound()) return std::nullopt;
    SPATE_TRY(check(status));
    // When what may hold a key is not in memory, RocksDB can also report success without a value.
    if (value.empty() && options.read_tier == rocksdb::kBlockCacheTier) return not_at_hand();
    return value;
  }

  Scan scan(const rocksdb::ReadOptions& options, std::string_view begin, std::string_view end) {
    return {database_, options, begin, end, tombstone_steps_};
  }

  Result<> check(const rocksdb::Status& status) const {
    if (status.IsIncomplete()) return not_at_hand();
    return database_.check(status);
  }

  GroupCommit& commits() { return commits_; }

 private:
  // Only one thread writes, so atomic operations and ranges can be resolved against the latest
  // state, and readers never pay for merging them.
  Result<> write(const WriteSet& writes) {
    rocksdb::WriteBatch batch;
    for (const auto& [begin, end] : writes.cleared()) SPATE_TRY(delete_range(batch, begin, end));
    for (const auto& [key, write] : writes.writes()) {
      Value stored;
      if (write.needs_stored_value()) stored = SPATE_TRY(get({}, key));
      const Value value = write.applied_to(stored);
      SPATE_TRY(database_.check(value ? batch.Put(key, *value) : batch.Delete(key)));
    }
    SPATE_TRY(shed_tombstones());
    return database_.write(batch);
  }

  Result<> delete_range(rocksdb::WriteBatch& batch, const std::string& begin,
                        const std::string& end) {
    const Scan stored = scan({}, begin, end);
    for (size_t count = 0; stored->Valid(); stored->Next(), ++count) {
      if (count == max_point_deletes) return database_.check(batch.DeleteRange(stored->key(), end));
      SPATE_TRY(database_.check(batch.Delete(stored->key())));
    }
    return check(stored->status());
  }

  // Tombstones stay in the memtable until it is full, however much they slow down the scans of a
  // queue. A flush hands them to compaction.
  Result<> shed_tombstones() {
    if (tombstone_steps_ < tombstone_steps_per_flush) return {};
    tombstone_steps_ = 0;
    rocksdb::FlushOptions options;
    options.wait = false;
    options.allow_write_stall = true;
    return database_.check(database_->Flush(options));
  }

  const Database database_;
  std::atomic<uint64_t> tombstone_steps_ = 0;
  GroupCommit commits_{database_, std::bind_front(&EmbeddedStore::write, this)};
};

class EmbeddedTransaction final : public PromptTransaction {
 public:
  EmbeddedTransaction(EmbeddedStore& store, bool is_prompt)
      : store_(store), moment_(store.commits().latest()) {
    options_.snapshot = moment_->snapshot;
    if (!is_prompt) return;
    options_.read_tier = rocksdb::kBlockCacheTier;
    options_.max_skippable_internal_keys = prompt_allowance;
    allowance_ = prompt_allowance;
  }

  Result<Value> get(std::string_view key, Read read) override {
    SPATE_TRY(check_limits());
    const auto own = writes_.writes().find(key);
    const bool is_written = own != writes_.writes().end();
    if (is_written && !own->second.needs_stored_value()) return own->second.replacement;
    if (writes_.cleared_until(key) != nullptr) return std::nullopt;

    SPATE_TRY(spend(1));
    Value stored = SPATE_TRY(store_.get(options_, key));
    if (read == Read::serializable) note_read({std::string(key), key_after(key)});
    if (is_written) return own->second.applied_to(stored);
    return stored;
  }

  Result<std::vector<KeyValue>> get_range(const KeyRange& range, size_t limit, Read read) override {
    SPATE_TRY(check_limits());
    std::vector<KeyValue> pairs;
    if (limit == 0 || range.begin >= range.end) return pairs;

    SPATE_TRY(spend(limit));
    const Scan stored = store_.scan(options_, range.begin, range.end);
    auto own = writes_.writes().lower_bound(range.begin);
    const auto own_end = writes_.writes().lower_bound(range.end);
    while (pairs.size() < limit && (stored->Valid() || own != own_end)) {
      if (own != own_end && (!stored->Valid() || own->first <= stored->key().ToStringView())) {
        Value value;
        if (stored->Valid() && stored->key() == own->first) {
          value = stored->value().ToString();
          stored->Next();
        }
        value = own->second.applied_to(value);
        if (value) pairs.push_back({own->first, *std::move(value)});
        ++own;
      } else if (const std::string* end = writes_.cleared_until(stored->key().ToStringView())) {
        stored->Seek(*end);
      } else {
        pairs.push_back({stored->key().ToString(), stored->value().ToString()});
        if (pairs.size() < limit) stored->Next();
      }
    }
    SPATE_TRY(store_.check(stored->status()));
    if (read == Read::serializable) {
      note_read({range.begin, pairs.size() < limit ? range.end : key_after(pairs.back().key)});
    }
    return pairs;
  }

  void set(std::string_view key, std::string_view value) override {
    if (admit(key, value.size())) writes_.replace(key, std::string(value));
  }

  void clear(std::string_view key) override {
    if (admit(key, 0)) writes_.replace(key, std::nullopt);
  }

  void clear_range(const KeyRange& range) override {
    if (count(range.begin.size() + range.end.size())) writes_.clear_range(range);
  }

  void add(std::string_view key, int64_t delta) override {
    if (admit(key, sizeof delta)) writes_.apply(key, {Kind::add, static_cast<uint64_t>(delta)});
  }

  void max(std::string_view key, uint64_t value) override {
    if (admit(key, sizeof value)) writes_.apply(key, {Kind::max, value});
  }

  Result<> commit() override {
    if (writes_.empty()) return within_limits_;
    return wait_for([this](Callback<> done) { start_commit(0s, std::move(done)); });
  }

  void start_commit(Duration patience, Callback<> done) override {
    if (writes_.empty()) return done(within_limits_);
    count(read_bytes_);
    if (Result<> allowed = check_limits(); !allowed) return done(std::move(allowed));
    store_.commits().propose(
        {moment_->version, reads_, std::exchange(writes_, {}), size_bytes_, patience},
        std::move(done));
  }

 private:
  using Kind = WriteSet::Atomic::Kind;

  Result<> spend(size_t pairs) {
    if (!allowance_) return {};
    if (pairs > *allowance_) return not_at_hand();
    *allowance_ -= pairs;
    return {};
  }

  void note_read(KeyRange range) {
    read_bytes_ += range.begin.size() + range.end.size();
    reads_.push_back(std::move(range));
  }

  bool admit(std::string_view key, size_t value_bytes) {
    return fits("key", key.size(), max_key_bytes) && fits("value", value_bytes, max_value_bytes) &&
           count(key.size() + value_bytes);
  }

  bool count(size_t bytes) {
    size_bytes_ += bytes;
    return fits("transaction", size_bytes_, max_transaction_bytes);
  }

  bool fits(std::string_view thing, size_t bytes, size_t max_bytes) {
    if (within_limits_ && bytes > max_bytes) {
      within_limits_ =
          fail(E2BIG, "a {} of {} bytes is past the store's limit of {}", thing, bytes, max_bytes);
    }
    return within_limits_.has_value();
  }

  Result<> check_limits() const {
    if (now() > deadline_) return fail(EAGAIN, "the transaction is too old");
    return within_limits_;
  }

  EmbeddedStore& store_;
  const std::shared_ptr<const Moment> moment_;
  rocksdb::ReadOptions options_;
  std::optional<size_t> allowance_;
  const TimePoint deadline_ = now() + max_transaction_age;
  std::vector<KeyRange> reads_;
  WriteSet writes_;
  size_t read_bytes_ = 0;
  size_t size_bytes_ = 0;
  Result<> within_limits_;
};

Result<std::unique_ptr<Transaction>> EmbeddedStore::begin() {
  return std::make_unique<EmbeddedTransaction>(*this, /*is_prompt=*/false);
}

std::unique_ptr<PromptTransaction> EmbeddedStore::begin_prompt() {
  return std::make_unique<EmbeddedTransaction>(*this, /*is_prompt=*/true);
}

}  // namespace

Result<std::unique_ptr<Store>> open_embedded_store(const std::string& folder) {
  Database database = SPATE_TRY(
      Database::open(folder, "store", base_options(memtable_bytes(), block_cache_bytes())));
  return std::make_unique<EmbeddedStore>(std::move(database));
}

}  // namespace spate::kv
