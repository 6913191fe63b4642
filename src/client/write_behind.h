// Gathers one file's writes into buffers, and stores them in the background. Thread-safe.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <span>

#include "client/file.h"
#include "client/file_state.h"

namespace spate::client {

class WriteBehind {
 public:
  explicit WriteBehind(File& file) : file_(file) {}

  // Copies the bytes, waiting for memory if need be. Without an offset they go at the file's end.
  // Stops with the error of any failure past the count `known_failures`. EDQUOT writes nothing.
  // Bytes that `permit` lets in are covered by any send_all() that begins after its answer.
  Result<> write(std::optional<uint64_t> offset, std::span<const std::byte> bytes,
                 uint64_t known_failures, const Permit& permit);

  // Sends the buffers still being filled, and returns a ticket that covers every write so far.
  FileState::Ticket send_all();
  // Whether storage has whatever was written to the range.
  bool is_stored(uint64_t offset, size_t size) const;
  void wait_until_all_stored();

  // A buffered write fails after its caller has gone. Whoever has the file open takes the count at
  // the start, and hears of every failure since.
  uint64_t failure_count() const;
  Result<> failure_since(uint64_t count) const;

 private:
  // Contiguous bytes of one chunk.
  struct Segment {
    uint64_t offset;
    Buffer memory;
    size_t size;
    FileState::Ticket ticket;
  };
  using Segments = std::map<uint64_t, Segment>;  // By chunk.

  Result<> claim_room(uint64_t end);
  Result<> take(uint64_t offset, std::span<const std::byte> bytes, uint64_t known_failures,
                const Permit& permit);
  Result<size_t> add_to_filling(uint64_t offset, std::span<const std::byte> bytes,
                                const Permit& permit);
  Result<size_t> start_segment(uint64_t offset, std::span<const std::byte> bytes,
                               uint64_t known_failures, const Permit& permit);
  void send_filling(Segments::iterator segment);
  void send_all_locked();
  void send(Segment segment);
  void on_stored(const Segment& segment, const Result<Epoch>& epoch);
  void publish_soon();

  File& file_;
  // Held for a whole write(), even while it waits. Taken before `mutex_`.
  std::mutex writer_mutex_;
  uint64_t last_end_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable stored_;
  Segments filling_;
  std::map<uint64_t, unsigned> segments_by_chunk_;  // Filling or on their way.
  size_t sending_bytes_ = 0;
  bool publish_scheduled_ = false;

  // A change takes both mutexes. Those who wait for a write may be called back under the other.
  mutable std::mutex failure_mutex_;
  uint64_t failure_count_ = 0;
  Error last_failure_;
};

}  // namespace spate::client
