#include "server/local_cache.h"

#include <sys/stat.h>

#include <cerrno>
#include <filesystem>

#include "base/files.h"
#include "base/log.h"
#include "io/file_disk.h"
#include "kv/rocksdb/embedded_index.h"

namespace spate::server {
namespace {

// Whether the fault lies outside the folder, or the folder is not this release's to judge.
bool is_worth_keeping(const Error& failure) {
  return failure.code == EPROTONOSUPPORT || failure.code == EMFILE || failure.code == ENFILE ||
         failure.code == ENOMEM;
}

// Of the files at its top. Nothing if there is no such folder.
std::optional<uint64_t> allocated_bytes_in(const std::string& folder) {
  std::error_code error;
  std::filesystem::directory_iterator entry(folder, error);
  if (error) return std::nullopt;
  uint64_t bytes = 0;
  for (; !error && entry != end(entry); entry.increment(error)) {
    struct stat status{};
    if (stat(entry->path().c_str(), &status) == 0) bytes += status.st_blocks * S_BLKSIZE;
  }
  return bytes;
}

}  // namespace

LocalCache::LocalCache(io::EventLoop& loop)
    : loop_(loop), service_(loop, [this](Callback<kvcache::Store*> done) {
        opener_.post([this, done = std::move(done)]() mutable {
          Result<kvcache::Store*> opened = open_or_replace();
          if (!opened) opened = fail_about("cannot open the caches in " + folder_, opened.error());
          loop_.post([opened, done = std::move(done)]() mutable { done(opened); });
        });
      }) {}

void LocalCache::start(Options options) {
  options_ = std::move(options);
  folder_ = options_.disk_folder + "/cache";
  if (const std::optional<uint64_t> bytes = allocated_bytes_in(folder_))
    service_.open_old_store(*bytes);
}

Result<kvcache::Store*> LocalCache::open_or_replace() {
  Result<kvcache::Store*> opened = open();
  if (opened || is_worth_keeping(opened.error())) return opened;
  log::warning("emptying the caches in {}: {}", folder_, opened.error().message);
  disk_.reset();
  std::error_code error;
  std::filesystem::remove_all(folder_, error);
  if (error) return fail_system(error.value(), folder_);
  return open();
}

Result<kvcache::Store*> LocalCache::open() {
  SPATE_TRY(make_folders(folder_));
  auto index = SPATE_TRY(kv::open_embedded_index(
      {.folder = folder_ + "/index", .create = true, .post = [this](Task task) {
         loop_.post(std::move(task));
       }}));
  // Opened last and kept for the next attempt, since the loop never lets go of a disk's ring.
  if (!disk_) {
    disk_ = SPATE_TRY(io::FileDisk::open(
        loop_, {.folder = folder_, .create = true, .use_io_uring = options_.use_io_uring}));
  }
  store_ = SPATE_TRY(kvcache::Store::open(loop_, *disk_, *index, options_.store));
  index_ = std::move(index);
  return store_.get();
}

}  // namespace spate::server
