#include "kv/rocksdb/embedded_store.h"

#include <rocksdb/perf_context.h>
#include <rocksdb/write_batch.h>

#include <algorithm>
#include <atomic>
#include <cerrno>

#include "base/memory_limit.h"
#include "kv/buffered_transaction.h"
#include "kv/rocksdb/database.h"
#include "kv/rocksdb/group_commit.h"

namespace spate::kv {
namespace {

// The pairs that a prompt transaction may read, and the dead ones that a scan of its may step over.
constexpr size_t prompt_allowance = 256;
// Range tombstones slow down every read, so a range with fewer keys is cleared key by key.
constexpr size_t max_point_deletes = 16384;
// Once scans have stepped over this many tombstones, a flush is cheaper than going on.
constexpr uint64_t tombstone_steps_per_flush = 500'000;

using Value = std::optional<std::string>;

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

class EmbeddedStore final : public Engine {
 public:
  EmbeddedStore(std::string folder, Database database)
      : folder_(std::move(folder)), database_(std::move(database)) {}

  std::string name() const override { return "rocksdb:" + folder_; }
  bool is_shared() const override { return false; }
  Result<std::unique_ptr<Transaction>> begin() override;
  std::unique_ptr<PromptTransaction> begin_prompt() override;

  Result<std::unique_ptr<Copy>> begin_copy() override {
    return copy_snapshot([this, moment = commits_.latest()](const KeyRange& range, size_t limit) {
      rocksdb::ReadOptions options;
      options.snapshot = moment->snapshot;
      options.fill_cache = false;
      return get_range(options, range, limit);
    });
  }

  Result<Value> get(const rocksdb::ReadOptions& options, std::string_view key) const {
    std::string value;
    const rocksdb::Status status = database_->Get(options, key, &value);
    if (status.IsNotFound()) return std::nullopt;
    SPATE_TRY(check(status));
    // When what may hold a key is not in memory, RocksDB can also report success without a value.
    if (value.empty() && options.read_tier == rocksdb::kBlockCacheTier) return not_at_hand();
    return value;
  }

  Result<std::vector<KeyValue>> get_range(const rocksdb::ReadOptions& options,
                                          const KeyRange& range, size_t limit) {
    std::vector<KeyValue> pairs;
    const Scan stored = scan(options, range.begin, range.end);
    for (; stored->Valid(); stored->Next()) {
      pairs.push_back({stored->key().ToString(), stored->value().ToString()});
      if (pairs.size() == limit) break;
    }
    SPATE_TRY(check(stored->status()));
    return pairs;
  }

  GroupCommit& commits() { return commits_; }

 private:
  Scan scan(const rocksdb::ReadOptions& options, std::string_view begin, std::string_view end) {
    return {database_, options, begin, end, tombstone_steps_};
  }

  Result<> check(const rocksdb::Status& status) const {
    if (status.IsIncomplete()) return not_at_hand();
    return database_.check(status);
  }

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

  const std::string folder_;
  const Database database_;
  std::atomic<uint64_t> tombstone_steps_ = 0;
  GroupCommit commits_{database_, std::bind_front(&EmbeddedStore::write, this)};
};

class EmbeddedTransaction final : public BufferedTransaction {
 public:
  EmbeddedTransaction(EmbeddedStore& store, bool is_prompt)
      : store_(store), moment_(store.commits().latest()) {
    options_.snapshot = moment_->snapshot;
    if (!is_prompt) return;
    options_.read_tier = rocksdb::kBlockCacheTier;
    options_.max_skippable_internal_keys = prompt_allowance;
    allowance_ = prompt_allowance;
  }

 private:
  Result<Value> read_stored(std::string_view key) override {
    SPATE_TRY(spend(1));
    return store_.get(options_, key);
  }

  Result<std::vector<KeyValue>> read_stored(const KeyRange& range, size_t limit) override {
    SPATE_TRY(spend(limit));
    return store_.get_range(options_, range, limit);
  }

  void propose(Commit commit, Callback<> done) override {
    store_.commits().propose({moment_->version, commit.reads, std::move(commit.writes),
                              commit.size_bytes, commit.patience},
                             std::move(done));
  }

  Result<> spend(size_t pairs) {
    if (!allowance_) return {};
    if (pairs > *allowance_) return not_at_hand();
    *allowance_ -= pairs;
    return {};
  }

  EmbeddedStore& store_;
  const std::shared_ptr<const Moment> moment_;
  rocksdb::ReadOptions options_;
  std::optional<size_t> allowance_;
};

Result<std::unique_ptr<Transaction>> EmbeddedStore::begin() {
  return std::make_unique<EmbeddedTransaction>(*this, /*is_prompt=*/false);
}

std::unique_ptr<PromptTransaction> EmbeddedStore::begin_prompt() {
  return std::make_unique<EmbeddedTransaction>(*this, /*is_prompt=*/true);
}

}  // namespace

Result<std::unique_ptr<Engine>> open_embedded_store(const std::string& folder) {
  Database database = SPATE_TRY(
      Database::open(folder, "store", base_options(memtable_bytes(), block_cache_bytes())));
  return std::make_unique<EmbeddedStore>(folder, std::move(database));
}

}  // namespace spate::kv
