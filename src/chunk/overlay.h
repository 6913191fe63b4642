// What the journal has made durable, and the index and the data files have yet to take in. Reading
// through it shows them as they will be.
#pragma once

#include <map>

#include "chunk/journal_records.h"
#include "io/clock.h"
#include "io/disk.h"

namespace spate::chunk {

class Overlay final : public kv::IndexView {
 public:
  Overlay(io::Scheduler& scheduler, io::Disk& disk, kv::IndexView& index)
      : scheduler_(scheduler), disk_(disk), index_(index) {}

  Result<std::optional<std::string>> get(std::string_view key) override;
  Result<> scan(std::string_view begin, std::string_view end, const Visitor& visit) override;
  // As Disk::read().
  void read(uint64_t offset, Buffer into, Callback<> done);
  bool holds(uint64_t block) const { return blocks_.contains(block); }

  // In order of sequence.
  void apply(uint64_t sequence, JournalEntry entry);
  // All that it holds, as one entry.
  JournalEntry sum() const;
  void forget_through(uint64_t sequence);

 private:
  template <class T>
  struct Held {
    T value;
    uint64_t sequence;
  };

  io::Scheduler& scheduler_;
  io::Disk& disk_;
  kv::IndexView& index_;
  std::map<std::string, Held<std::optional<std::string>>, std::less<>> keys_;
  std::map<uint64_t, Held<Buffer>> blocks_;
};

}  // namespace spate::chunk
