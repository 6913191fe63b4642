#include "client/read_ahead.h"

#include "client/context.h"
#include "client/file_state.h"

namespace spate::client {
namespace {

constexpr size_t block_size = 1 * mib;
constexpr size_t max_streams = 16;
// A run shorter than this is as likely a header or a record as the start of a scan.
constexpr uint64_t min_run_bytes = 512 * kib;
// The kernel asks even for a small file in steps, each of which would be a round trip.
constexpr uint64_t max_whole_file_bytes = 512 * kib;
constexpr uint64_t max_window_bytes = 16 * mib;
// The kernel's threads hand over one reader's requests a little out of order.
constexpr uint64_t max_disorder_bytes = 4 * mib;
constexpr Duration idle_lifetime = 1s;

void read_into(File& file, uint64_t offset, const Buffer& memory, Callback<Pieces> done) {
  file.read(offset, memory, [memory, done = std::move(done)](Result<size_t> count) mutable {
    if (!count) return done(fail(count.error()));
    done(Pieces{memory.slice(0, *count)});
  });
}

}  // namespace

void read_pieces(File& file, uint64_t offset, size_t size, Callback<Pieces> done) {
  MemoryBudget& budget = file.context().memory;
  if (const Buffer memory = budget.try_take_for_reading(size); memory.size() == size) {
    return read_into(file, offset, memory, std::move(done));
  }
  budget.take_for_reading(size, [file = file.shared_from_this(), offset,
                                 done = std::move(done)](Buffer memory) mutable {
    io::Scheduler& scheduler = file->context().session.scheduler();
    scheduler.post(
        [file = std::move(file), offset, memory = std::move(memory),
         done = std::move(done)]() mutable { read_into(*file, offset, memory, std::move(done)); });
  });
}

void ReadAhead::read(uint64_t offset, size_t size, Callback<Pieces> done) {
  const auto self = shared_from_this();  // Its owner may go as soon as `done` has run.
  const uint64_t generation = file_->state().generation();
  const uint64_t length = file_->state().view_for_reading().length;
  const uint64_t end = std::min(offset + size, length);

  std::unique_lock lock(mutex_);
  if (std::exchange(generation_, generation) != generation) {
    blocks_.clear();
    streams_.clear();
  }
  Blocks wanted;
  if (streams_.empty() && offset == 0 && size < length && length <= max_whole_file_bytes) {
    add_block(0, length, wanted);
  }
  Blocks claimed = claim_blocks(offset, end);
  extend_window(follow_stream(offset, size), length, wanted);
  if (!wanted.empty()) drop_idle_blocks_soon();
  lock.unlock();

  if (claimed.empty()) {
    read_pieces(*file_, offset, size, std::move(done));
  } else {
    answer_from(std::move(claimed), offset, end, std::move(done));
  }
  fetch(wanted);
}

// The blocks that cover the range, or none if they leave a gap.
ReadAhead::Blocks ReadAhead::claim_blocks(uint64_t offset, uint64_t end) {
  Blocks claimed;
  uint64_t covered_to = offset;
  for (auto next = blocks_.upper_bound(offset);
       next != blocks_.end() && next->second->offset < end;) {
    const auto entry = next++;
    const auto& [block_end, block] = *entry;
    if (block->offset <= covered_to) {
      covered_to = block_end;
      claimed.push_back(block);
    }
    const uint64_t overlap = std::min(end, block_end) - std::max(offset, block->offset);
    block->unread_bytes -= std::min(block->unread_bytes, overlap);
    std::erase(idle_blocks_, block_end);
    if (block->unread_bytes == 0) blocks_.erase(entry);
  }
  return covered_to >= end ? claimed : Blocks{};
}

ReadAhead::Stream& ReadAhead::follow_stream(uint64_t offset, size_t size) {
  auto stream = std::ranges::find_if(streams_, [offset](const Stream& candidate) {
    const uint64_t slack = std::min(candidate.run_bytes / 2, max_disorder_bytes);
    return offset + slack >= candidate.next_offset && offset <= candidate.next_offset + slack;
  });
  if (stream == streams_.end()) {
    if (streams_.size() == max_streams) streams_.pop_back();
    streams_.insert(streams_.begin(), {.next_offset = offset + size, .fetched_to = offset + size});
    return streams_.front();
  }
  std::rotate(streams_.begin(), stream, stream + 1);
  Stream& followed = streams_.front();
  followed.run_bytes += size;
  followed.next_offset = std::max(followed.next_offset, offset + size);
  followed.fetched_to = std::max(followed.fetched_to, followed.next_offset);
  return followed;
}

// The window grows with the run, so that little is wasted on a reader who soon stops.
void ReadAhead::extend_window(Stream& stream, uint64_t file_length, Blocks& added) {
  if (stream.run_bytes < min_run_bytes) return;
  const uint64_t window_bytes = std::min(2 * stream.run_bytes, max_window_bytes);
  while (stream.fetched_to < std::min(stream.next_offset + window_bytes, file_length)) {
    const uint64_t end = std::min(round_up(stream.fetched_to + 1, block_size), file_length);
    if (!blocks_.contains(end) && !add_block(stream.fetched_to, end, added)) return;
    stream.fetched_to = end;
  }
}

bool ReadAhead::add_block(uint64_t offset, uint64_t end, Blocks& added) {
  Buffer memory = file_->context().memory.try_take_for_read_ahead(end - offset);
  if (memory.empty()) return false;
  added.push_back(std::make_shared<Block>(offset, std::move(memory), end - offset));
  blocks_.emplace(end, added.back());
  return true;
}

void ReadAhead::fetch(const Blocks& blocks) {
  std::vector<ChunkRead> batch;
  for (const std::shared_ptr<Block>& block : blocks) {
    auto on_arrival = [self = shared_from_this(), block](Result<size_t> count) {
      std::unique_lock lock(self->mutex_);
      block->arrived = true;
      block->whole = count && *count == block->memory.size();
      std::vector<Task> waiting = std::move(block->waiting);
      lock.unlock();
      for (Task& task : waiting) task();
    };
    file_->plan_read(block->offset, block->memory, std::move(on_arrival), batch);
  }
  if (!batch.empty()) file_->context().data.read(std::move(batch));
}

void ReadAhead::answer_from(Blocks blocks, uint64_t offset, uint64_t end, Callback<Pieces> done) {
  std::unique_lock lock(mutex_);
  if (const auto late = std::ranges::find(blocks, false, &Block::arrived); late != blocks.end()) {
    std::vector<Task>& waiting = (*late)->waiting;
    waiting.emplace_back(
        [this, blocks = std::move(blocks), offset, end, done = std::move(done)]() mutable {
          answer_from(std::move(blocks), offset, end, std::move(done));
        });
    return;
  }
  lock.unlock();

  // A failure may be long past, so the reader gets an attempt of its own.
  if (!std::ranges::all_of(blocks, &Block::whole)) {
    return read_pieces(*file_, offset, end - offset, std::move(done));
  }
  Pieces pieces;
  for (const std::shared_ptr<Block>& block : blocks) {
    const size_t start = std::max(offset, block->offset) - block->offset;
    pieces.push_back(
        block->memory.slice(start, std::min(end - block->offset, block->memory.size()) - start));
  }
  done(std::move(pieces));
}

void ReadAhead::drop_idle_blocks_soon() {
  if (std::exchange(watching_, true)) return;
  file_->context().session.scheduler().post_after(idle_lifetime, [weak = weak_from_this()] {
    const std::shared_ptr<ReadAhead> self = weak.lock();
    if (!self) return;
    const std::lock_guard lock(self->mutex_);
    for (const uint64_t end : std::exchange(self->idle_blocks_, {})) self->blocks_.erase(end);
    for (const auto& [end, block] : self->blocks_) self->idle_blocks_.push_back(end);
    self->watching_ = false;
    if (!self->blocks_.empty()) self->drop_idle_blocks_soon();
  });
}

}  // namespace spate::client
