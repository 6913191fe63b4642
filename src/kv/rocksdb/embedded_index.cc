#include "kv/rocksdb/embedded_index.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "base/log.h"
#include "base/thread_pool.h"
#include "base/units.h"
#include "kv/rocksdb/database.h"
#include "wire/chunk_records_generated.h"
#include "wire/codec.h"

namespace spate::kv {
namespace {

// To RocksDB, a log that is missing, cut short or damaged looks like one that a power cut tore. So
// a small file beside it, the witness, holds a sequence number that the log is known to have
// reached. It is written after each batch and left to the kernel to flush: an old value is still
// true, and a write within one sector does not tear.
std::string encode_witness(uint64_t sequence) {
  flatbuffers::FlatBufferBuilder builder;
  builder.ForceDefaults(true);  // So that the file never changes its size.
  builder.Finish(wire::CreateSequenceRecord(builder, sequence));
  return wire::seal_record(wire::take_message(builder));
}

Result<uint64_t> read_witness(const std::string& path) {
  const std::string stored = SPATE_TRY(read_small_file(path, 512));
  return SPATE_TRY(wire::decode_record<wire::SequenceRecordT>(stored, path)).highest;
}

// Whether recovery, stopping at the log's first bad record, would reach `sequence`. Unlike
// recovery itself, this leaves the log as it is for whoever tries to save the rest.
bool log_reaches(const std::string& folder, rocksdb::Options options, uint64_t sequence) {
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kPointInTimeRecovery;
  rocksdb::DB* opened = nullptr;
  if (!rocksdb::DB::OpenForReadOnly(options, folder, &opened).ok()) return false;
  return std::unique_ptr<rocksdb::DB>(opened)->GetLatestSequenceNumber() >= sequence;
}

Result<Database> recover(const std::string& folder, uint64_t acknowledged) {
  rocksdb::Options options = base_options(/*memtable_bytes=*/24 * mib, /*cache_bytes=*/48 * mib);
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  Result<Database> database = Database::open(folder, "index", options);
  // That mode forgives a last record that is short, but not one with a gap inside.
  if (!database && database.error().code == EBADMSG && log_reaches(folder, options, acknowledged)) {
    options.wal_recovery_mode = rocksdb::WALRecoveryMode::kPointInTimeRecovery;
    database = Database::open(folder, "index", options);
  }
  if (database && (*database)->GetLatestSequenceNumber() < acknowledged) {
    return fail(EBADMSG, "the index in {} is damaged: it has {} of its {} acknowledged changes",
                folder, (*database)->GetLatestSequenceNumber(), acknowledged);
  }
  return database;
}

class EmbeddedIndex final : public Index {
 public:
  EmbeddedIndex(Database database, FileDescriptor witness, std::function<void(Task)> post)
      : database_(std::move(database)), witness_(std::move(witness)), post_(std::move(post)) {}

  Result<std::optional<std::string>> get(std::string_view key) override {
    std::string value;
    const rocksdb::Status status = database_->Get(rocksdb::ReadOptions(), key, &value);
    if (status.IsNotFound()) return std::nullopt;
    SPATE_TRY(database_.check(status));
    return value;
  }

  Result<> scan(std::string_view begin, std::string_view end, const Visitor& visit) override {
    if (begin >= end) return {};
    const rocksdb::Slice bound(end);
    rocksdb::ReadOptions options;
    options.iterate_upper_bound = &bound;
    const std::unique_ptr<rocksdb::Iterator> at(database_->NewIterator(options));
    for (at->Seek(begin); at->Valid(); at->Next()) {
      if (!SPATE_TRY(visit(at->key().ToStringView(), at->value().ToStringView()))) break;
    }
    return database_.check(at->status());
  }

  void write(Batch batch, Callback<> done) override {
    writer_.post([this, batch = std::move(batch), done = std::move(done)]() mutable {
      post_([result = apply(batch), done = std::move(done)]() mutable { done(std::move(result)); });
      update_witness();
    });
  }

 private:
  Result<> apply(const Batch& batch) {
    rocksdb::WriteBatch changes;
    for (const auto& [key, value] : batch) {
      SPATE_TRY(database_.check(value ? changes.Put(key, *value) : changes.Delete(key)));
    }
    rocksdb::WriteOptions options;
    options.sync = true;
    return database_.check(database_->Write(options, &changes));
  }

  void update_witness() {
    const std::string stored = encode_witness(database_->GetLatestSequenceNumber());
    if (pwrite(witness_.get(), stored.data(), stored.size(), 0) < 0) {
      log::warning("cannot update the witness of an index: {}", error_text(errno));
    }
  }

  Database database_;
  FileDescriptor witness_;
  const std::function<void(Task)> post_;
  ThreadPool writer_{"index-writer", 1};
};

}  // namespace

Result<std::unique_ptr<Index>> open_embedded_index(EmbeddedIndexOptions options) {
  const std::string witness_path = options.folder + "/witness";
  const Result<uint64_t> acknowledged = read_witness(witness_path);
  const bool is_missing = !acknowledged && acknowledged.error().code == ENOENT;
  if (is_missing && !options.create) {
    return fail(EBADMSG, "the index in {} is missing or incomplete", options.folder);
  }
  if (!acknowledged && !is_missing) return fail(acknowledged.error());

  Database database = SPATE_TRY(recover(options.folder, acknowledged.value_or(0)));
  if (is_missing) SPATE_TRY(replace_file(witness_path, encode_witness(0)));
  FileDescriptor witness = SPATE_TRY(open_file(witness_path, O_WRONLY));
  return std::make_unique<EmbeddedIndex>(std::move(database), std::move(witness),
                                         std::move(options.post));
}

}  // namespace spate::kv
