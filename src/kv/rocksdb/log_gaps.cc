#include "kv/rocksdb/log_gaps.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <optional>
#include <vector>

#include "base/files.h"
#include "base/units.h"

namespace spate::kv {
namespace {

// A log is made of blocks, and a batch of a record in each block that it touches. A record's header
// is a checksum, a length in two bytes, and one of these or of the types that continue a batch.
constexpr size_t log_block_bytes = 32 * kib;
constexpr size_t log_header_bytes = 7;
enum class RecordType : uint8_t { zeros = 0, whole_batch = 1, start_of_batch = 2 };

Result<> check_log(const std::string& path) {
  const FileDescriptor log = SPATE_TRY(open_file(path, O_RDONLY));
  std::vector<uint8_t> block(log_block_bytes);
  std::optional<uint64_t> zeros_at;
  for (uint64_t offset = 0;; offset += log_block_bytes) {
    const ssize_t count = pread(log.get(), block.data(), block.size(), static_cast<off_t>(offset));
    if (count < 0) return fail_system(errno, path);
    if (count == 0) return {};
    for (size_t at = 0; std::cmp_less_equal(at + log_header_bytes, count);) {
      const size_t length = block[at + 4] + size_t{block[at + 5]} * 256;
      const RecordType type{block[at + 6]};
      if (type == RecordType::zeros && length == 0) {
        if (!zeros_at) zeros_at = offset + at;
        break;
      }
      // Only a block's first header is sure to be one: a torn length can lead anywhere.
      if (zeros_at && at == 0 &&
          (type == RecordType::whole_batch || type == RecordType::start_of_batch)) {
        return fail(EBADMSG, "{} has a gap at byte {}", path, *zeros_at);
      }
      at += log_header_bytes + length;
    }
  }
}

}  // namespace

Result<> check_logs_for_gaps(const std::string& folder) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().extension() == ".log") SPATE_TRY(check_log(entry->path()));
  }
  if (error) return fail_system(error.value(), folder);
  return {};
}

}  // namespace spate::kv
