// One opening of a file, with read-ahead and write-behind, for callers that work in small blocking
// steps, as the kernel does. Thread-safe. Its calls may block.
#pragma once

#include <mutex>
#include <optional>

#include "client/data_map.h"
#include "client/file.h"
#include "client/read_ahead.h"

namespace spate::client {

enum class Seek { data, hole };

class BufferedFile {
 public:
  BufferedFile(std::shared_ptr<File> file, bool read_ahead);

  File& file() const { return *file_; }
  // Only before the first change.
  void set_permit(Permit permit) { permit_ = std::move(permit); }

  // Blocks only if bytes written to the range have yet to be stored.
  void read(uint64_t offset, size_t size, Callback<Pieces> done);
  bool would_read_block(uint64_t offset, size_t size) const;

  // Without an offset, appends. Once any buffered write to the file has failed, this and flush()
  // keep saying so, since no one can tell which caller would have cared; a new opening starts
  // clean. EDQUOT is not such a failure: it refuses the one write, whole. Every change gives
  // EPERM once the file is known to have been sealed since this opening.
  Result<> write(std::optional<uint64_t> offset, std::span<const std::byte> bytes);
  // Makes the next flush of every present opening give EPERM, for a write whose caller is unknown.
  void refuse_at_flush();
  Result<> flush();
  // Never blocks. This must last until `done` runs.
  void flush(Callback<> done);

  // Grows the file to at least `length`. No space is set aside.
  Result<> allocate(uint64_t length);
  // Zeros the range and frees its whole blocks, on every replica. The length stays.
  Result<> punch_hole(uint64_t offset, uint64_t size);
  // As lseek, by blocks of 4 KiB: ENXIO at or past the end, or if no data follows.
  Result<uint64_t> seek(uint64_t offset, Seek what);

 private:
  Result<> check_not_sealed() const;

  const std::shared_ptr<File> file_;
  const std::shared_ptr<ReadAhead> read_ahead_;
  const uint64_t failures_at_open_;
  const uint64_t losses_at_open_;
  const Epoch sealed_epoch_at_open_;
  Permit permit_ = [] { return Result<>(); };

  // What the last seeks learned, for the next ones.
  struct Seeking {
    std::mutex mutex;
    std::optional<DataMap> map;
    uint64_t generation = 0;
    TimePoint made_at;
  };
  std::unique_ptr<Seeking> seeking_ = std::make_unique<Seeking>();
};

}  // namespace spate::client
