#include "kv/rocksdb/database.h"

#include <fcntl.h>
#include <rocksdb/cache.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>
#include <rocksdb/utilities/table_properties_collectors.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "base/log.h"
#include "base/units.h"
#include "kv/rocksdb/log_gaps.h"
#include "kv/rocksdb/prewritten_log.h"
#include "wire/chunk_records_generated.h"
#include "wire/codec.h"

namespace spate::kv {
namespace {

// A file that cannot be looked at is not missing. Opening it will say what is wrong.
bool is_present(const std::string& path) {
  return access(path.c_str(), F_OK) == 0 || (errno != ENOENT && errno != ENOTDIR);
}

// Damage makes a node give up a disk, so it has to be told from what RocksDB also calls corruption:
// a file that it could not read, or one from a newer release. Only the text says which.
int code_of(const rocksdb::Status& status) {
  if (status.IsNoSpace()) return ENOSPC;
  if (status.IsPathNotFound()) return EBADMSG;
  if (!status.IsCorruption()) return EIO;
  const std::string text = status.ToString();
  if (text.contains("newer version") || text.contains("unknown tag")) return EPROTONOSUPPORT;
  return text.contains("IO error") && !text.contains("No such file") ? EIO : EBADMSG;
}

std::string marker_of(const std::string& folder, std::string_view kind) {
  return fmt::format("{}/spate-{}", folder, kind);
}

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

}  // namespace

rocksdb::Options base_options(size_t memtable_bytes, size_t cache_bytes) {
  rocksdb::BlockBasedTableOptions table;
  table.block_cache = rocksdb::NewLRUCache(cache_bytes, /*num_shard_bits=*/2);
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  // Indexes and filters grow with the data, so they live in the cache too, in small pieces.
  table.cache_index_and_filter_blocks = true;
  table.pin_l0_filter_and_index_blocks_in_cache = true;
  table.index_type = rocksdb::BlockBasedTableOptions::kTwoLevelIndexSearch;
  table.partition_filters = true;

  rocksdb::Options options;
  options.env = prewritten_log_environment();
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.compression = rocksdb::kNoCompression;
  options.write_buffer_size = memtable_bytes;
  options.max_write_buffer_number = 2;
  options.memtable_whole_key_filtering = true;
  options.memtable_prefix_bloom_size_ratio = 0.02;
  options.level_compaction_dynamic_level_bytes = true;
  // Compacts files that are dense with tombstones, which every scan across them has to step over.
  options.table_properties_collector_factories.push_back(
      rocksdb::NewCompactOnDeletionCollectorFactory(/*sliding_window_size=*/4096,
                                                    /*deletion_trigger=*/2048));
  // Writers that wait for a sync would otherwise spin.
  options.enable_write_thread_adaptive_yield = false;
  options.max_open_files = 256;
  options.max_manifest_file_size = 16 * mib;
  options.info_log_level = rocksdb::WARN_LEVEL;
  options.max_log_file_size = 1 * mib;
  options.keep_log_file_num = 2;
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  return options;
}

Result<Database> Database::open(const std::string& folder, std::string_view kind,
                                rocksdb::Options options) {
  Database result;
  result.name_ = fmt::format("the {} in {}", kind, folder);
  SPATE_TRY(make_folders(folder));

  // RocksDB has a lock of its own, but writes to the folder before it takes it.
  result.lock_ = SPATE_TRY(lock_folder(folder, result.name_));

  // The marker gets its real name once the database exists. So an interrupted creation is resumed,
  // but a database that has lost files is never replaced by an empty one.
  const std::string marker = marker_of(folder, kind);
  const std::string draft_marker = marker + ".new";
  options.create_if_missing = !is_present(marker);
  if (options.create_if_missing && !is_present(draft_marker)) {
    if (!SPATE_TRY(is_vacant_folder(folder))) {
      return fail(ENOTEMPTY, "{} is not empty and is not a spate {}", folder, kind);
    }
    SPATE_TRY(open_file(draft_marker, O_WRONLY | O_CREAT));
    SPATE_TRY(sync_folder(folder));
  }
  if (!options.create_if_missing && !is_present(folder + "/CURRENT")) {
    return fail(EBADMSG, "{} is damaged: its file CURRENT is missing", result.name_);
  }

  const std::string witness = folder + "/witness";
  if (options.create_if_missing) SPATE_TRY(replace_file(witness, encode_witness(0)));
  const Result<uint64_t> acknowledged = read_witness(witness);
  if (!acknowledged) {
    const Error& error = acknowledged.error();
    if (error.code != EBADMSG && error.code != ENOENT && error.code != EFBIG) return fail(error);
    return fail(EBADMSG, "{} is damaged: {}", result.name_, error.message);
  }
  SPATE_TRY(result.recover(folder, options, *acknowledged));
  result.witness_ = SPATE_TRY(open_file(witness, O_WRONLY));
  if (options.create_if_missing) {
    if (rename(draft_marker.c_str(), marker.c_str()) != 0) return fail_system(errno, marker);
    SPATE_TRY(sync_folder(folder));
  }
  return result;
}

bool Database::exists(const std::string& folder, std::string_view kind) {
  return is_present(marker_of(folder, kind));
}

Result<> Database::recover(const std::string& folder, rocksdb::Options options,
                           uint64_t acknowledged) {
  if (const Result<> whole = check_logs_for_gaps(folder); !whole) {
    if (whole.error().code != EBADMSG) return whole;
    return fail(EBADMSG, "{} is damaged: {}", name_, whole.error().message);
  }
  rocksdb::DB* opened = nullptr;
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  rocksdb::Status status = rocksdb::DB::Open(options, folder, &opened);
  // That mode forgives a last record that is short, but not one with a gap inside.
  if (status.IsCorruption() && log_reaches(folder, options, acknowledged)) {
    options.wal_recovery_mode = rocksdb::WALRecoveryMode::kPointInTimeRecovery;
    status = rocksdb::DB::Open(options, folder, &opened);
  }
  SPATE_TRY(check(status));
  database_.reset(opened);
  if (database_->GetLatestSequenceNumber() >= acknowledged) return {};
  return fail(EBADMSG, "{} is damaged: it has {} of its {} acknowledged changes", name_,
              database_->GetLatestSequenceNumber(), acknowledged);
}

Result<> Database::write(rocksdb::WriteBatch& batch) const {
  rocksdb::WriteOptions options;
  options.sync = true;
  SPATE_TRY(check(database_->Write(options, &batch)));
  const std::string stored = encode_witness(database_->GetLatestSequenceNumber());
  if (pwrite(witness_.get(), stored.data(), stored.size(), 0) < 0) {
    log::warning("cannot update the witness of {}: {}", name_, error_text(errno));
  }
  return {};
}

Result<> Database::check(const rocksdb::Status& status) const {
  if (status.ok()) return {};
  return fail(code_of(status), "{}: {}", name_, status.ToString());
}

}  // namespace spate::kv
