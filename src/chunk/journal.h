// Makes a batch of the index and the blocks that it carries durable in one write, to a ring of
// records. A checkpoint later moves many records' worth into the data files and the index at once.
#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "chunk/overlay.h"
#include "chunk/shared_sync.h"
#include "chunk/space.h"

namespace spate::chunk {

class Journal {
 public:
  struct Ports {
    io::Scheduler& scheduler;
    io::JournalFile& file;
    io::Disk& disk;
    kv::Index& index;
    Overlay& overlay;
    SharedSync& syncs;
    Space& space;
    // A checkpoint has failed. There will be no other, and no write will succeed.
    std::function<void(const Error&)> on_failure;
  };

  explicit Journal(Ports ports) : ports_(std::move(ports)) {}

  // Fills the overlay with what the last run left.
  Result<> load();
  void start() { checkpoint(); }

  // One at a time. The entry shows in the overlay from some moment between becoming durable and
  // the callback. After a failure it is unknown whether it will be there at the next load().
  void write(JournalEntry entry, Callback<> done);

 private:
  struct Write {
    JournalEntry entry;
    std::vector<Buffer> record;
    Callback<> done;
  };

  std::optional<uint64_t> find_room(uint64_t size_bytes) const;
  void place(Write write);
  void append(const JournalPlace& place, Write write);
  void plan_checkpoint();
  void checkpoint();
  void finish_checkpoint(uint64_t sequence, const Result<>& stored);
  void store(JournalEntry entry, Callback<> done);

  Ports ports_;
  uint64_t last_sequence_ = 0;
  std::deque<JournalPlace> live_;  // The records that no checkpoint has taken in.
  uint64_t live_bytes_ = 0;
  std::optional<Write> waiting_;  // For room.
  bool checkpointing_ = false;
  bool timer_running_ = false;
  std::optional<Error> failure_;
};

}  // namespace spate::chunk
