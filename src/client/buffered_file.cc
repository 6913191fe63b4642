#include "client/buffered_file.h"

#include "client/context.h"
#include "client/holes.h"
#include "client/write_behind.h"
#include "cluster/stripe.h"

namespace spate::client {
namespace {

// A write shows in the file's attributes only once it is published, which a dead client's never is.
constexpr Duration map_lifetime = 1s;

}  // namespace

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
  return file_->write_behind().write(offset, bytes, failures_at_open_, permit_);
}

Result<> BufferedFile::flush() {
  Result<> published = file_->flush();
  SPATE_TRY(file_->write_behind().failure_since(failures_at_open_));
  return published;
}

Result<> BufferedFile::allocate(uint64_t length) {
  SPATE_TRY(file_->check_write(length, 0));
  SPATE_TRY(flush());
  wire::AllocateRequestT request;
  request.inode = file_->id();
  request.length = length;
  file_->state().observe(SPATE_TRY(file_->context().session.call_and_wait(request)));
  return {};
}

Result<> BufferedFile::punch_hole(uint64_t offset, uint64_t size) {
  const uint64_t limit = cluster::max_file_bytes(file_->chunk_bytes());
  if (size == 0 || offset >= limit) return {};
  SPATE_TRY(flush());
  SPATE_TRY(file_->revalidate());
  const Result<> punched =
      punch_range(*file_, {offset, offset + std::min(size, limit - offset)}, permit_);
  const Result<> published = file_->flush();
  return punched ? published : punched;
}

Result<uint64_t> BufferedFile::seek(uint64_t offset, Seek what) {
  file_->write_behind().wait_until_all_stored();
  SPATE_TRY(file_->revalidate());

  Seeking& last = *seeking_;
  const std::lock_guard lock(last.mutex);
  const uint64_t generation = file_->state().generation();
  const uint64_t length = file_->state().view_for_reading().length;
  if (offset >= length) return fail(ENXIO, "{} is not before the end of the file", offset);
  const TimePoint now = file_->context().session.scheduler().now();
  if (!last.map || last.generation != generation || now - last.made_at > map_lifetime) {
    last.map = map_of(*file_, length);
    last.generation = generation;
    last.made_at = now;
  }
  if (what == Seek::hole) return last.map->next_hole(offset);
  const std::optional<DataMap::Range> data = SPATE_TRY(last.map->next_data(offset));
  if (!data) return fail(ENXIO, "the file has no data from {} on", offset);
  return data->offset;
}

}  // namespace spate::client
