#include "client/write_behind.h"

#include <cstring>

#include "base/log.h"
#include "client/context.h"
#include "client/file.h"

namespace spate::client {
namespace {

constexpr size_t max_segment_bytes = 1 * mib;
// For a write that does not continue the one before: most files are small.
constexpr size_t first_segment_bytes = 128 * kib;
// Enough to keep a stripe busy, while leaving memory for other files and keeping close() short.
constexpr size_t max_sending_bytes = 32 * mib;
// How long a write may stay unseen by other clients while its file is open.
constexpr Duration publish_delay = 1s;

}  // namespace

Result<> WriteBehind::write(std::optional<uint64_t> offset, std::span<const std::byte> bytes,
                            uint64_t known_failures, const Permit& permit) {
  const std::lock_guard writer(writer_mutex_);
  SPATE_TRY(failure_since(known_failures));
  const uint64_t position = offset ? *offset : file_.state().view_for_reading().length;
  SPATE_TRY(file_.check_write(position, bytes.size()));
  if (bytes.empty()) return {};
  SPATE_TRY(claim_room(position + bytes.size()));
  Result<> taken = take(position, bytes, known_failures, permit);
  file_.state().release_room();
  return taken;
}

Result<> WriteBehind::claim_room(uint64_t end) {
  const Room::Verdict verdict = file_.state().claim_room(end);
  if (verdict == Room::Verdict::fits) return {};
  return wait_for([&](Callback<> done) {
    file_.wait_for_room(end, verdict, file_.state().last_ticket(), std::move(done));
  });
}

Result<> WriteBehind::take(uint64_t offset, std::span<const std::byte> bytes,
                           uint64_t known_failures, const Permit& permit) {
  while (!bytes.empty()) {
    size_t taken = SPATE_TRY(add_to_filling(offset, bytes, permit));
    if (taken == 0) taken = SPATE_TRY(start_segment(offset, bytes, known_failures, permit));
    bytes = bytes.subspan(taken);
    offset += taken;
    last_end_ = offset;
  }
  return {};
}

// Returns how many of the bytes the chunk's buffer took. One that can take none is sent.
Result<size_t> WriteBehind::add_to_filling(uint64_t offset, std::span<const std::byte> bytes,
                                           const Permit& permit) {
  const std::lock_guard lock(mutex_);
  const auto found = filling_.find(offset / file_.chunk_bytes());
  if (found == filling_.end()) return 0;
  Segment& segment = found->second;
  if (offset < segment.offset || offset > segment.offset + segment.size) {
    send_filling(found);
    return 0;
  }
  SPATE_TRY(permit());
  const size_t start = offset - segment.offset;
  const size_t taken = std::min(bytes.size(), segment.memory.size() - start);
  std::memcpy(segment.memory.data() + start, bytes.data(), taken);
  const size_t old_blocks = blocks_touched(segment.offset, segment.size);
  segment.size = std::max(segment.size, start + taken);
  file_.state().count_blocks(segment.ticket,
                             blocks_touched(segment.offset, segment.size) - old_blocks);
  file_.state().promise_length(offset + taken);
  if (segment.size == segment.memory.size()) send_filling(found);
  return taken;
}

Result<size_t> WriteBehind::start_segment(uint64_t offset, std::span<const std::byte> bytes,
                                          uint64_t known_failures, const Permit& permit) {
  const size_t boundary = std::min<size_t>(file_.chunk_bytes(), max_segment_bytes);
  size_t capacity = boundary - offset % boundary;
  if (offset == 0 || offset != last_end_) {
    capacity = std::min(capacity, std::max(first_segment_bytes, bytes.size()));
  }
  std::unique_lock lock(mutex_);
  stored_.wait(lock, [this] { return sending_bytes_ < max_sending_bytes; });
  lock.unlock();
  MemoryBudget& memory = file_.context().memory;
  const size_t taken = std::min(capacity, bytes.size());
  Segment segment{.offset = offset, .memory = memory.take_for_writing(capacity), .size = taken};
  std::memcpy(segment.memory.data(), bytes.data(), taken);

  lock.lock();
  // After a failure during the wait, these bytes would extend the length over the lost ones.
  if (failure_count_ != known_failures) return fail(last_failure_);
  SPATE_TRY(permit());
  segment.ticket = file_.state().begin_write();
  file_.state().count_blocks(segment.ticket, blocks_touched(offset, taken));
  file_.state().promise_length(offset + taken);
  const uint64_t chunk = offset / file_.chunk_bytes();
  ++segments_by_chunk_[chunk];
  if (taken < capacity && memory.try_keep_filling(capacity)) {
    filling_.emplace(chunk, std::move(segment));
  } else {
    send(std::move(segment));
  }
  publish_soon();
  return taken;
}

void WriteBehind::send_filling(Segments::iterator segment) {
  file_.context().memory.let_go(segment->second.memory.size());
  send(std::move(filling_.extract(segment).mapped()));
}

void WriteBehind::send(Segment segment) {
  sending_bytes_ += segment.memory.size();
  const uint64_t offset = segment.offset;
  Buffer data = segment.memory.slice(0, segment.size);
  file_.store(offset, std::move(data),
              [this, alive = file_.shared_from_this(),
               segment = std::move(segment)](Result<Epoch> epoch) { on_stored(segment, epoch); });
}

void WriteBehind::on_stored(const Segment& segment, const Result<Epoch>& epoch) {
  const std::lock_guard lock(mutex_);
  if (epoch) {
    file_.state().finish_write(segment.ticket, {*epoch, segment.offset + segment.size});
  } else {
    if (epoch.error().message != last_failure_.message) {
      log::error("a write to inode {} failed: {}", raw(file_.inode().id), epoch.error().message);
    }
    {
      const std::lock_guard failure_lock(failure_mutex_);
      ++failure_count_;
      last_failure_ = epoch.error();
    }
    send_all_locked();  // They are disowned with it, so later writes must not join them.
    file_.state().break_promise(segment.ticket);
  }
  sending_bytes_ -= segment.memory.size();
  const auto chunk = segments_by_chunk_.find(segment.offset / file_.chunk_bytes());
  if (--chunk->second == 0) segments_by_chunk_.erase(chunk);
  stored_.notify_all();
}

void WriteBehind::send_all_locked() {
  while (!filling_.empty()) send_filling(filling_.begin());
}

FileState::Ticket WriteBehind::send_all() {
  const std::lock_guard lock(mutex_);
  send_all_locked();
  return file_.state().last_ticket();
}

void WriteBehind::publish_soon() {
  if (std::exchange(publish_scheduled_, true)) return;
  file_.context().session.scheduler().post_after(
      publish_delay, [this, weak = file_.weak_from_this()] {
        const std::shared_ptr<File> file = weak.lock();
        if (!file) return;
        {
          const std::lock_guard lock(mutex_);
          publish_scheduled_ = false;
        }
        // If this fails, the next flush tries again and reports it.
        file->state().when_published(send_all(), [](const Result<>&) {});
      });
}

bool WriteBehind::is_stored(uint64_t offset, size_t size) const {
  const std::lock_guard lock(mutex_);
  const auto next = segments_by_chunk_.lower_bound(offset / file_.chunk_bytes());
  return next == segments_by_chunk_.end() || next->first * file_.chunk_bytes() >= offset + size;
}

void WriteBehind::wait_until_all_stored() {
  const FileState::Ticket last = send_all();
  SPATE_CHECK(
      wait_for([&](Callback<> done) { file_.state().when_finished(last, std::move(done)); }));
}

uint64_t WriteBehind::failure_count() const {
  const std::lock_guard lock(failure_mutex_);
  return failure_count_;
}

Result<> WriteBehind::failure_since(uint64_t count) const {
  const std::lock_guard lock(failure_mutex_);
  if (failure_count_ == count) return {};
  return fail(last_failure_);
}

}  // namespace spate::client
