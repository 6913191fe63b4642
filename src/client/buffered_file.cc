#include "client/buffered_file.h"

#include "client/write_behind.h"

namespace spate::client {

BufferedFile::BufferedFile(std::shared_ptr<File> file, bool read_ahead)
    : file_(std::move(file)),
      read_ahead_(read_ahead ? std::make_shared<ReadAhead>(file_) : nullptr),
      failures_at_open_(file_->write_behind().failure_count()) {}

void BufferedFile::read(uint64_t offset, size_t size, Callback<Pieces> done) {
  file_->write_behind().wait_until_stored(offset, size);
  if (read_ahead_) return read_ahead_->read(offset, size, std::move(done));
  read_pieces(*file_, offset, size, std::move(done));
}

Result<> BufferedFile::write(std::optional<uint64_t> offset, std::span<const std::byte> bytes) {
  return file_->write_behind().write(offset, bytes, failures_at_open_);
}

Result<> BufferedFile::flush() {
  Result<> published = file_->flush();
  SPATE_TRY(file_->write_behind().failure_since(failures_at_open_));
  return published;
}

}  // namespace spate::client
