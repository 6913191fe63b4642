#include "chunk/journal.h"

#include "io/fan_in.h"

namespace spate::chunk {
namespace {

// Long enough to gather many records, and short enough that a store at rest has none.
constexpr Duration checkpoint_delay = 100ms;

}  // namespace

Result<> Journal::load() {
  JournalContents contents = SPATE_TRY(read_journal(ports_.file, ports_.index));
  // Or the next torn write in the same place might supply just the sectors that one lacks.
  for (const uint64_t offset : contents.torn) SPATE_TRY(ports_.file.blank_page(offset));
  last_sequence_ = contents.checkpoint;
  for (auto& [place, entry] : contents.records) {
    last_sequence_ = place.sequence;
    live_.push_back(place);
    live_bytes_ += place.end - place.offset;
    ports_.overlay.apply(place.sequence, std::move(entry));
  }
  ports_.file.set_witness(last_sequence_);
  return {};
}

void Journal::write(JournalEntry entry, Callback<> done) {
  std::vector<Buffer> record = encode_entry(entry, ports_.file.salt(), last_sequence_ + 1);
  place({std::move(entry), std::move(record), std::move(done)});
}

std::optional<uint64_t> Journal::find_room(uint64_t size_bytes) const {
  uint64_t room_at_start = ports_.file.size_bytes();
  if (!live_.empty()) {
    const uint64_t oldest = live_.front().offset;
    const uint64_t next = live_.back().end;
    const bool has_wrapped = next <= oldest;
    if (next + size_bytes <= (has_wrapped ? oldest : ports_.file.size_bytes())) return next;
    room_at_start = has_wrapped ? 0 : oldest;
  }
  return size_bytes <= room_at_start ? std::optional<uint64_t>(0) : std::nullopt;
}

void Journal::place(Write write) {
  if (failure_) {
    return ports_.scheduler.post(
        [this, done = std::move(write.done)]() mutable { done(fail(*failure_)); });
  }
  uint64_t size_bytes = 0;
  for (const Buffer& part : write.record) size_bytes += part.size();
  if (const std::optional<uint64_t> offset = find_room(size_bytes)) {
    return append({last_sequence_ + 1, *offset, *offset + size_bytes}, std::move(write));
  }
  // What is too large for the ring goes past it, once there is nothing left to overtake.
  if (live_.empty()) return store(std::move(write.entry), std::move(write.done));
  waiting_ = std::move(write);
  checkpoint();
}

void Journal::append(const JournalPlace& place, Write write) {
  std::vector<Buffer> record = std::move(write.record);
  ports_.file.write(place.offset, std::move(record),
                    [this, place, write = std::move(write)](Result<> written) mutable {
                      if (!written) return write.done(std::move(written));
                      last_sequence_ = place.sequence;
                      ports_.file.set_witness(last_sequence_);
                      live_.push_back(place);
                      live_bytes_ += place.end - place.offset;
                      ports_.overlay.apply(place.sequence, std::move(write.entry));
                      write.done({});
                      plan_checkpoint();
                    });
}

void Journal::plan_checkpoint() {
  if (live_bytes_ >= ports_.file.size_bytes() / 2) return checkpoint();
  if (live_.empty() || std::exchange(timer_running_, true)) return;
  ports_.scheduler.post_after(checkpoint_delay, [this] {
    timer_running_ = false;
    checkpoint();
  });
}

void Journal::checkpoint() {
  if (live_.empty() || failure_ || std::exchange(checkpointing_, true)) return;
  JournalEntry sum = ports_.overlay.sum();
  sum.batch.push_back(checkpoint_mark(last_sequence_));
  // Like a read, it must be over before a block that is dropped meanwhile is given to another.
  const uint64_t generation = ports_.space.begin_read();
  store(std::move(sum), [this, generation, sequence = last_sequence_](Result<> stored) {
    finish_checkpoint(sequence, stored);
    ports_.space.end_read(generation);
  });
}

void Journal::finish_checkpoint(uint64_t sequence, const Result<>& stored) {
  checkpointing_ = false;
  if (stored) {
    ports_.overlay.forget_through(sequence);
    for (; !live_.empty() && live_.front().sequence <= sequence; live_.pop_front()) {
      live_bytes_ -= live_.front().end - live_.front().offset;
    }
  } else {
    failure_ = stored.error();
    ports_.on_failure(*failure_);
  }
  if (waiting_) place(*std::exchange(waiting_, std::nullopt));
  plan_checkpoint();
}

// The blocks go to their places, and once they are durable there, the batch goes to the index.
void Journal::store(JournalEntry entry, Callback<> done) {
  Callback<> write_batch = [this, batch = std::move(entry.batch),
                            done = std::move(done)](Result<> synced) mutable {
    if (!synced) return done(std::move(synced));
    ports_.index.write(std::move(batch), std::move(done));
  };
  if (entry.carried.empty()) return write_batch({});

  io::FanIn all(ports_.scheduler, [this, next = std::move(write_batch)](Result<> written) mutable {
    if (!written) return next(std::move(written));
    ports_.syncs.sync(std::move(next));
  });
  for (auto at = entry.carried.begin(); at != entry.carried.end();) {
    const uint64_t first = at->first;
    std::vector<Buffer> run;
    for (; at != entry.carried.end() && at->first == first + run.size(); ++at) {
      run.push_back(std::move(at->second));
    }
    ports_.disk.write(first * block_bytes, std::move(run), all.branch());
  }
}

}  // namespace spate::chunk
