// Transactions are optimistic. Each reads from the snapshot taken after the last durable write, and
// may commit if nothing written since then touches what it read. Those that commit while one write
// is being synced form a group, which becomes the next write.
#include "kv/rocksdb/embedded_store.h"

#include <rocksdb/perf_context.h>
#include <rocksdb/snapshot.h>
#include <rocksdb/write_batch.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "kv/rocksdb/database.h"
#include "kv/write_set.h"

namespace spate::kv {
namespace {

constexpr size_t memtable_bytes = 32 * mib;
constexpr size_t cache_bytes = 128 * mib;
// Of writes kept to check conflicts against. A transaction that needs older ones runs again.
constexpr size_t max_history_bytes = 64 * mib;
// Range tombstones slow down every read, so a range with fewer keys is cleared key by key.
constexpr size_t max_point_deletes = 16384;
// Once scans have stepped over this many tombstones, a flush is cheaper than going on.
constexpr uint64_t tombstone_steps_per_flush = 500'000;

using Value = std::optional<std::string>;

TimePoint now() { return std::chrono::steady_clock::now(); }

std::string key_after(std::string_view key) { return std::string(key) + '\0'; }

// The stored pairs of a range, in order. The range must outlive the scan.
class Scan {
 public:
  Scan(const Database& database, const rocksdb::Snapshot* snapshot, std::string_view begin,
       std::string_view end, std::atomic<uint64_t>& tombstone_steps)
      : end_(end), tombstone_steps_(tombstone_steps) {
    rocksdb::ReadOptions options;
    options.snapshot = snapshot;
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

// The store after its first `version` groups.
struct Moment {
  Moment(const Database& database, uint64_t groups)
      : snapshot(database->GetSnapshot()), version(groups), owner(database.get(), snapshot) {}

  const rocksdb::Snapshot* snapshot;
  uint64_t version;
  rocksdb::ManagedSnapshot owner;
};

struct Group {
  uint64_t version = 0;
  WriteSet writes;
  size_t size_bytes = 0;
  std::condition_variable changed;
  // Set once it has been written.
  std::optional<Result<>> outcome;
  TimePoint written_at;
  std::weak_ptr<const Moment> moment_before;
};

class EmbeddedStore final : public Store {
 public:
  explicit EmbeddedStore(Database database)
      : database_(std::move(database)), latest_(std::make_shared<Moment>(database_, 0)) {}

  Result<std::unique_ptr<Transaction>> begin() override;

  // A null snapshot reads the latest state.
  Result<Value> get(const rocksdb::Snapshot* snapshot, std::string_view key) const {
    rocksdb::ReadOptions options;
    options.snapshot = snapshot;
    std::string value;
    const rocksdb::Status status = database_->Get(options, key, &value);
    if (status.IsNotFound()) return std::nullopt;
    SPATE_TRY(database_.check(status));
    return value;
  }

  Scan scan(const rocksdb::Snapshot* snapshot, std::string_view begin, std::string_view end) {
    return {database_, snapshot, begin, end, tombstone_steps_};
  }

  Result<> check(const Scan& scan) const { return database_.check(scan->status()); }

  Result<> commit(uint64_t read_version, const std::vector<KeyRange>& reads, WriteSet writes,
                  size_t size_bytes) {
    std::unique_lock lock(mutex_);
    if (read_version < forgotten_version_) return fail(EAGAIN, "the transaction is too old");
    if (const std::shared_ptr<Group> rival = find_conflict(read_version, reads)) {
      // Until the rival is visible, another attempt would only conflict again.
      written_.wait(lock, [&] { return rival->outcome.has_value(); });
      return fail(EAGAIN, "the transaction conflicts with another");
    }

    if (!gathering_) {
      gathering_ = history_.emplace_back(std::make_shared<Group>());
      gathering_->version = ++last_version_;
    }
    const std::shared_ptr<Group> group = gathering_;
    group->writes.append(std::move(writes));
    group->size_bytes += size_bytes;
    history_bytes_ += size_bytes;

    group->changed.wait(lock, [&] { return group->outcome || !writing_; });
    if (!group->outcome) lead(*group, lock);
    return *group->outcome;
  }

 private:
  std::shared_ptr<Group> find_conflict(uint64_t version, const std::vector<KeyRange>& reads) const {
    for (auto group = history_.rbegin(); group != history_.rend() && (*group)->version > version;
         ++group) {
      const auto is_touched = [&](const KeyRange& read) { return (*group)->writes.touches(read); };
      if (std::ranges::any_of(reads, is_touched)) return *group;
    }
    return nullptr;
  }

  // Writes the gathering group on behalf of all its members. Returns with `lock` released.
  void lead(Group& group, std::unique_lock<std::mutex>& lock) {
    writing_ = true;
    gathering_ = nullptr;
    lock.unlock();
    Result<> outcome = write(group.writes);
    auto moment = std::make_shared<const Moment>(database_, group.version);

    lock.lock();
    group.outcome = std::move(outcome);
    group.written_at = now();
    group.moment_before = latest_;
    latest_.swap(moment);
    writing_ = false;
    forget_history();
    const std::shared_ptr<Group> next = gathering_;
    lock.unlock();

    if (next) next->changed.notify_one();
    group.changed.notify_all();
    written_.notify_all();
  }

  void forget_history() {
    while (!history_.empty() && history_.front()->outcome) {
      const Group& oldest = *history_.front();
      const bool is_needed =
          !oldest.moment_before.expired() && now() - oldest.written_at < max_transaction_age;
      if (is_needed && history_bytes_ <= max_history_bytes) return;
      forgotten_version_ = oldest.version;
      history_bytes_ -= oldest.size_bytes;
      history_.pop_front();
    }
  }

  // Only the leader writes, so atomic operations and ranges can be resolved against the latest
  // state, and readers never pay for merging them.
  Result<> write(const WriteSet& writes) {
    rocksdb::WriteBatch batch;
    for (const auto& [begin, end] : writes.cleared()) SPATE_TRY(delete_range(batch, begin, end));
    for (const auto& [key, write] : writes.writes()) {
      Value stored;
      if (write.needs_stored_value()) stored = SPATE_TRY(get(nullptr, key));
      const Value value = write.applied_to(stored);
      SPATE_TRY(database_.check(value ? batch.Put(key, *value) : batch.Delete(key)));
    }
    SPATE_TRY(shed_tombstones());
    return database_.write(batch);
  }

  Result<> delete_range(rocksdb::WriteBatch& batch, const std::string& begin,
                        const std::string& end) {
    const Scan stored = scan(nullptr, begin, end);
    for (size_t count = 0; stored->Valid(); stored->Next(), ++count) {
      if (count == max_point_deletes) return database_.check(batch.DeleteRange(stored->key(), end));
      SPATE_TRY(database_.check(batch.Delete(stored->key())));
    }
    return check(stored);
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

  std::mutex mutex_;
  std::condition_variable written_;
  std::shared_ptr<const Moment> latest_;
  std::deque<std::shared_ptr<Group>> history_;  // By version, ending with the unwritten ones.
  std::shared_ptr<Group> gathering_;
  size_t history_bytes_ = 0;
  uint64_t last_version_ = 0;
  uint64_t forgotten_version_ = 0;
  bool writing_ = false;
};

class EmbeddedTransaction final : public Transaction {
 public:
  EmbeddedTransaction(EmbeddedStore& store, std::shared_ptr<const Moment> moment)
      : store_(store), moment_(std::move(moment)) {}

  Result<Value> get(std::string_view key, Read read) override {
    SPATE_TRY(check_limits());
    const auto own = writes_.writes().find(key);
    const bool is_written = own != writes_.writes().end();
    if (is_written && !own->second.needs_stored_value()) return own->second.replacement;
    if (writes_.cleared_until(key) != nullptr) return std::nullopt;

    Value stored = SPATE_TRY(store_.get(moment_->snapshot, key));
    if (read == Read::serializable) note_read({std::string(key), key_after(key)});
    if (is_written) return own->second.applied_to(stored);
    return stored;
  }

  Result<std::vector<KeyValue>> get_range(const KeyRange& range, size_t limit, Read read) override {
    SPATE_TRY(check_limits());
    std::vector<KeyValue> pairs;
    if (limit == 0 || range.begin >= range.end) return pairs;

    const Scan stored = store_.scan(moment_->snapshot, range.begin, range.end);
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
    SPATE_TRY(store_.check(stored));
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
    count(read_bytes_);
    SPATE_TRY(check_limits());
    return store_.commit(moment_->version, reads_, std::exchange(writes_, {}), size_bytes_);
  }

 private:
  using Kind = WriteSet::Atomic::Kind;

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
  const TimePoint deadline_ = now() + max_transaction_age;
  std::vector<KeyRange> reads_;
  WriteSet writes_;
  size_t read_bytes_ = 0;
  size_t size_bytes_ = 0;
  Result<> within_limits_;
};

Result<std::unique_ptr<Transaction>> EmbeddedStore::begin() {
  const std::lock_guard lock(mutex_);
  return std::make_unique<EmbeddedTransaction>(*this, latest_);
}

}  // namespace

Result<std::unique_ptr<Store>> open_embedded_store(const std::string& folder) {
  Database database =
      SPATE_TRY(Database::open(folder, "store", base_options(memtable_bytes, cache_bytes)));
  return std::make_unique<EmbeddedStore>(std::move(database));
}

}  // namespace spate::kv
