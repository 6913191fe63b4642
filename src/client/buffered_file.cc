#include "client/buffered_file.h"

#include "client/backing.h"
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
      failures_at_open_(file_->write_behind().failure_count()),
      losses_at_open_(file_->state().loss_count()),
      sealed_epoch_at_open_(file_->state().sealed_epoch()) {}

bool BufferedFile::would_read_block(uint64_t offset, size_t size) const {
  return !file_->write_behind().is_stored(offset, size);
}

void BufferedFile::read(uint64_t offset, size_t size, Callback<Pieces> done) {
  if (would_read_block(offset, size)) file_->write_behind().wait_until_all_stored();
  if (read_ahead_) return read_ahead_->read(offset, size, std::move(done));
  read_pieces(*file_, offset, size, std::move(done));
}

Result<> BufferedFile::check_not_sealed() const {
  if (file_->state().sealed_epoch() != sealed_epoch_at_open_) return fail_as_sealed(file_->id());
  return {};
}

Result<> BufferedFile::write(std::optional<uint64_t> offset, std::span<const std::byte> bytes) {
  SPATE_TRY(check_not_sealed());
  SPATE_TRY(recall(*file_));
  return file_->write_behind().write(offset, bytes, failures_at_open_, permit_);
}

void BufferedFile::refuse_at_flush() { file_->state().count_loss(); }

Result<> BufferedFile::flush() {
  return wait_for([&](Callback<> done) { flush(std::move(done)); });
}

void BufferedFile::flush(Callback<> done) {
  file_->flush([this, done = std::move(done)](Result<> published) mutable {
    Result<> stored = file_->write_behind().failure_since(failures_at_open_);
    if (stored) stored = file_->state().check_no_loss_since(losses_at_open_);
    done(stored ? std::move(published) : std::move(stored));
  });
}

Result<> BufferedFile::allocate(uint64_t length) {
  SPATE_TRY(file_->check_write(length, 0));
  SPATE_TRY(check_not_sealed());
  SPATE_TRY(recall(*file_));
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
  SPATE_TRY(check_not_sealed());
  SPATE_TRY(recall(*file_));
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
  const uint64_t if_dense = what == Seek::data ? offset : length;
  if (file_->state().is_backed()) return if_dense;
  const TimePoint now = file_->context().session.scheduler().now();
  if (!last.map || last.generation != generation || now - last.made_at > map_lifetime) {
    last.map = map_of(*file_, length);
    last.generation = generation;
    last.made_at = now;
  }
  // Chunks that a release takes meanwhile are no holes.
  if (what == Seek::hole) {
    const uint64_t hole = SPATE_TRY(last.map->next_hole(offset));
    return file_->state().is_backed() ? if_dense : hole;
  }
  const std::optional<DataMap::Range> data = SPATE_TRY(last.map->next_data(offset));
  if (file_->state().is_backed()) return if_dense;
  if (!data) return fail(ENXIO, "the file has no data from {} on", offset);
  return data->offset;
}

}  // namespace spate::client
