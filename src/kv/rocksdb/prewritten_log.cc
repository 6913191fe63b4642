#include "kv/rocksdb/prewritten_log.h"

#include <fcntl.h>
#include <rocksdb/file_system.h>
#include <unistd.h>

#include <array>

#include "base/files.h"
#include "base/units.h"

namespace spate::kv {
namespace {

constexpr uint64_t prewritten_bytes = 256 * kib;
// A page at a time. Larger writes make the kernel cache, and so sync, in larger units.
constexpr std::array<char, 4 * kib> zero_page{};

class PrewrittenLog final : public rocksdb::FSWritableFileOwnerWrapper {
 public:
  PrewrittenLog(std::unique_ptr<rocksdb::FSWritableFile> log, FileDescriptor same_file)
      : FSWritableFileOwnerWrapper(std::move(log)), same_file_(std::move(same_file)) {}

  rocksdb::IOStatus Sync(const rocksdb::IOOptions& options,
                         rocksdb::IODebugContext* debug) override {
    // The bytes appended, which is not the size that the host knows.
    const uint64_t end = GetFileSize(options, debug);
    if (end >= zeros_end_) write_zeros_from(end);
    return FSWritableFileOwnerWrapper::Sync(options, debug);
  }

  // Or RocksDB might sync on one thread while it appends on another.
  bool IsSyncThreadSafe() const override { return false; }

 private:
  // A failure, as on a full disk, only makes the next sync slower.
  void write_zeros_from(uint64_t offset) {
    for (zeros_end_ = offset; zeros_end_ < offset + prewritten_bytes;) {
      const ssize_t count =
          pwrite(same_file_.get(), zero_page.data(),
                 zero_page.size() - zeros_end_ % zero_page.size(), static_cast<off_t>(zeros_end_));
      if (count <= 0) return;
      zeros_end_ += count;
    }
  }

  FileDescriptor same_file_;
  uint64_t zeros_end_ = 0;
};

class PrewritingFileSystem final : public rocksdb::FileSystemWrapper {
 public:
  PrewritingFileSystem() : FileSystemWrapper(rocksdb::FileSystem::Default()) {}

  const char* Name() const override { return "PrewritingFileSystem"; }

  rocksdb::IOStatus NewWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                                    std::unique_ptr<rocksdb::FSWritableFile>* file,
                                    rocksdb::IODebugContext* debug) override {
    rocksdb::IOStatus status = target()->NewWritableFile(path, options, file, debug);
    if (!status.ok() || !path.ends_with(".log")) return status;
    if (Result<FileDescriptor> same_file = open_file(path, O_WRONLY)) {
      *file = std::make_unique<PrewrittenLog>(std::move(*file), *std::move(same_file));
    }
    return status;
  }
};

}  // namespace

rocksdb::Env* prewritten_log_environment() {
  static rocksdb::Env* const environment =
      rocksdb::NewCompositeEnv(std::make_shared<PrewritingFileSystem>()).release();
  return environment;
}

}  // namespace spate::kv
