#include "kv/rocksdb/database.h"

#include <fcntl.h>
#include <rocksdb/cache.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>
#include <rocksdb/utilities/table_properties_collectors.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "base/units.h"

namespace spate::kv {
namespace {

bool is_present(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

// The root of a fresh file system counts as empty.
Result<bool> is_empty(const std::string& folder) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().filename() != "lost+found") return false;
  }
  if (error) return fail_system(error.value(), folder);
  return true;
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
  // A power cut can tear the log's last, unacknowledged record. Stricter modes then refuse to open.
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kPointInTimeRecovery;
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
  result.lock_ = SPATE_TRY(open_file(folder, O_RDONLY | O_DIRECTORY));
  if (flock(result.lock_.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return fail_system(errno, folder);
    return fail(EBUSY, "{} is in use by another process", result.name_);
  }

  // The marker gets its real name once the database exists. So an interrupted creation is resumed,
  // but a database that has lost files is never replaced by an empty one.
  const std::string marker = fmt::format("{}/spate-{}", folder, kind);
  const std::string draft_marker = marker + ".new";
  options.create_if_missing = !is_present(marker);
  if (options.create_if_missing && !is_present(draft_marker)) {
    if (!SPATE_TRY(is_empty(folder))) {
      return fail(ENOTEMPTY, "{} is not empty and is not a spate {}", folder, kind);
    }
    SPATE_TRY(open_file(draft_marker, O_WRONLY | O_CREAT));
    SPATE_TRY(sync_folder(folder));
  }
  if (!options.create_if_missing && !is_present(folder + "/CURRENT")) {
    return fail(EBADMSG, "{} is damaged: its file CURRENT is missing", result.name_);
  }

  rocksdb::DB* opened = nullptr;
  SPATE_TRY(result.check(rocksdb::DB::Open(options, folder, &opened)));
  result.database_.reset(opened);
  if (options.create_if_missing) {
    if (rename(draft_marker.c_str(), marker.c_str()) != 0) return fail_system(errno, marker);
    SPATE_TRY(sync_folder(folder));
  }
  return result;
}

Result<> Database::check(const rocksdb::Status& status) const {
  if (status.ok()) return {};
  int code = EIO;
  if (status.IsNoSpace()) code = ENOSPC;
  if (status.IsCorruption()) code = EBADMSG;
  return fail(code, "{}: {}", name_, status.ToString());
}

}  // namespace spate::kv
