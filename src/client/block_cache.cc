#include "client/block_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <numeric>
#include <thread>

#include "base/random.h"

namespace spate::client {
namespace {

// A shard loses this fraction of its blocks at a time.
constexpr size_t dropped_share = 8;
constexpr uint64_t usual_size_bytes = 10 * gib;
// The process that has the ledger may have been stopped.
constexpr Duration ledger_patience = 3s;

uint64_t space_for(uint64_t file_bytes) { return round_up(file_bytes, block_bytes); }

// EBADMSG if the file ends first.
Result<> read_exactly(int descriptor, std::span<std::byte> into, uint64_t offset,
                      const std::string& path) {
  const ssize_t count = pread(descriptor, into.data(), into.size(), static_cast<off_t>(offset));
  if (count < 0) return fail_system(errno, path);
  if (std::cmp_less(count, into.size())) return fail(EBADMSG, "{} is cut short", path);
  return {};
}

template <class T>
std::string_view bytes_of(std::span<T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

}  // namespace

uint64_t BlockName::digest() const {
  return mix64(mix64(mix64(mix64(raw(inode)) + raw(epoch)) + raw(chunk)) +
               (uint64_t{offset} << 32 | end));
}

Result<std::unique_ptr<BlockCache>> BlockCache::open(const std::string& folder, ClusterId cluster,
                                                     uint64_t size_bytes) {
  std::unique_ptr<BlockCache> cache(
      new BlockCache(fmt::format("{}/spate-blocks-1-{}", folder, geteuid()), cluster, size_bytes));
  SPATE_TRY(make_folders(folder, 0777));
  SPATE_TRY(make_folders(cache->folder_, 0700));
  struct stat status{};
  if (lstat(cache->folder_.c_str(), &status) != 0) return fail_system(errno, cache->folder_);
  if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 077) != 0) {
    return fail(EPERM, "{} must be a folder that only this user can enter", cache->folder_);
  }
  SPATE_TRY(cache->with_ledger([&](Ledger& ledger) {
    if (size_bytes != 0) ledger.size_bytes = size_bytes;
    cache->id_ = ledger.id;
    cache->size_bytes_ = ledger.size_bytes;
    return cache->make_room(ledger, 0);
  }));
  return cache;
}

std::string BlockCache::shard_path(size_t shard) const {
  return fmt::format("{}/{:02x}", folder_, shard);
}

std::string BlockCache::path_of(const BlockName& name) const {
  return fmt::format("{}/{:x}-{:x}-{:x}-{:x}-{:x}-{:x}", shard_path(name.digest() % shards),
                     raw(cluster_), raw(name.inode), raw(name.epoch), raw(name.chunk), name.offset,
                     name.end);
}

ChecksumSalt BlockCache::salt_of(const BlockName& name) const {
  return ChecksumSalt{mix64(name.digest() + raw(cluster_))};
}

// The bytes come first, and then a checksum for each 4 KiB of them.
Result<bool> BlockCache::read(const BlockName& name, uint32_t offset, std::span<std::byte> into) {
  const std::string path = path_of(name);
  const Result<FileDescriptor> file = open_file(path, O_RDONLY);
  if (!file) return file.error().code == ENOENT ? Result<bool>(false) : fail(file.error());

  const auto start = static_cast<uint32_t>(round_down(offset, block_bytes));
  const size_t size =
      std::min<size_t>(round_up(offset + into.size(), block_bytes), name.size()) - start;
  const Buffer around =
      size == into.size() ? Buffer::borrow(into.data(), size) : Buffer::allocate_pages(size);
  std::vector<uint32_t> checksums(blocks_touched(start, size));
  Result<> outcome = read_exactly(file->get(), around.span(), start, path);
  if (outcome) {
    outcome = read_exactly(file->get(), std::as_writable_bytes(std::span(checksums)),
                           name.size() + start / block_bytes * sizeof(uint32_t), path);
  }
  if (outcome && !checksums_match(salt_of(name), start, around.span(), checksums)) {
    outcome = fail(EBADMSG, "{} fails its checksum", path);
  }
  if (!outcome) {
    unlink(path.c_str());
    return fail(outcome.error());
  }
  if (around.data() != into.data())
    std::memcpy(into.data(), around.data() + offset - start, into.size());
  futimens(file->get(), nullptr);
  return true;
}

Result<> BlockCache::write(const BlockName& name, const Buffer& bytes) {
  const std::vector<uint32_t> checksums = block_checksums(salt_of(name), 0, bytes.span());
  const uint64_t space = space_for(bytes.size() + checksums.size() * sizeof(uint32_t));
  const size_t shard = name.digest() % shards;
  const std::string draft = fmt::format("{}/draft-{:x}", shard_path(shard), unique_id());
  FileDescriptor file;
  // It has its size before the lock goes, so that a count of the shard finds it.
  SPATE_TRY(with_ledger([&](Ledger& ledger) -> Result<> {
    SPATE_TRY(make_room(ledger, space));
    mkdir(shard_path(shard).c_str(), 0700);
    file = SPATE_TRY(open_file(draft, O_WRONLY | O_CREAT | O_EXCL));
    ledger.used_bytes[shard] += space;
    const auto length = static_cast<off_t>(bytes.size() + checksums.size() * sizeof(uint32_t));
    return ftruncate(file.get(), length) == 0 ? Result<>() : fail_system(errno, draft);
  }));
  Result<> written = write_fully(file.get(), bytes.view(), draft);
  if (written) written = write_fully(file.get(), bytes_of(std::span(checksums)), draft);
  // Another process may have dropped it already.
  if (written && rename(draft.c_str(), path_of(name).c_str()) != 0 && errno != ENOENT) {
    written = fail_system(errno, draft);
  }
  if (written) return {};
  unlink(draft.c_str());
  const bool is_full = written.error().code == ENOSPC || written.error().code == EDQUOT;
  std::ignore = with_ledger([&](Ledger& ledger) -> Result<> {
    ledger.used_bytes[shard] = SPATE_TRY(thin_shard(shard, /*drops=*/is_full));
    return {};
  });
  return written;
}

// A ledger that is missing or damaged is made anew, by counting.
Result<> BlockCache::with_ledger(const std::function<Result<>(Ledger&)>& change) {
  const TimePoint deadline = std::chrono::steady_clock::now() + ledger_patience;
  const std::string path = folder_ + "/ledger";
  const auto too_busy = [&] { return fail(EBUSY, "{} stays locked", path); };
  const std::unique_lock lock(ledger_mutex_, deadline);
  if (!lock) return too_busy();
  if (access(folder_.c_str(), F_OK) != 0) mkdir(folder_.c_str(), 0700);
  const FileDescriptor file = SPATE_TRY(open_file(path, O_RDWR | O_CREAT));
  while (flock(file.get(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return fail_system(errno, path);
    if (std::chrono::steady_clock::now() > deadline) return too_busy();
    std::this_thread::sleep_for(200us);
  }
  struct {
    Ledger ledger;
    uint64_t checksum = 0;
  } stored;
  const auto checksum = [&] { return crc32c(std::as_bytes(std::span(&stored.ledger, 1))); };
  const Result<> outcome = [&]() -> Result<> {
    if (!read_exactly(file.get(), std::as_writable_bytes(std::span(&stored, 1)), 0, path) ||
        stored.checksum != checksum()) {
      stored.ledger = {.id = id_ != 0 ? id_ : unique_id(),
                       .size_bytes = size_bytes_ != 0 ? size_bytes_ : usual_size_bytes};
      for (size_t shard = 0; shard < shards; ++shard) {
        stored.ledger.used_bytes[shard] = SPATE_TRY(thin_shard(shard, /*drops=*/false));
      }
    }
    SPATE_TRY(change(stored.ledger));
    stored.checksum = checksum();
    return write_fully(file.get(), bytes_of(std::span(&stored, 1)), path);
  }();
  flock(file.get(), LOCK_UN);  // A child that was forked meanwhile would keep it.
  return outcome;
}

Result<> BlockCache::make_room(Ledger& ledger, uint64_t bytes) const {
  while (std::reduce(ledger.used_bytes.begin(), ledger.used_bytes.end()) + bytes >
         ledger.size_bytes) {
    const size_t shard = ledger.next_shard++ % shards;
    uint64_t& used = ledger.used_bytes[shard];
    if (used != 0) used = SPATE_TRY(thin_shard(shard, /*drops=*/true));
  }
  return {};
}

Result<uint64_t> BlockCache::thin_shard(size_t shard, bool drops) const {
  struct Kept {
    std::pair<time_t, long> read_at;
    uint64_t space;
    std::string path;
  };
  std::vector<Kept> blocks;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(shard_path(shard), error), end;
       !error && entry != end; entry.increment(error)) {
    struct stat status{};
    if (lstat(entry->path().c_str(), &status) != 0) continue;
    blocks.push_back({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec},
                      space_for(status.st_size),
                      entry->path()});
  }
  if (error && error.value() != ENOENT) return fail_system(error.value(), shard_path(shard));

  std::ranges::sort(blocks, {}, &Kept::read_at);
  const size_t dropped = drops ? round_up(blocks.size(), dropped_share) / dropped_share : 0;
  uint64_t kept_bytes = 0;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (i >= dropped) {
      kept_bytes += blocks[i].space;
    } else if (unlink(blocks[i].path.c_str()) != 0 && errno != ENOENT) {
      return fail_system(errno, blocks[i].path);
    }
  }
  return kept_bytes;
}

}  // namespace spate::client
