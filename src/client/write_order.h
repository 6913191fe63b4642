// Retires one file's writes in the order in which they began, whatever order they finish in. Only
// retired writes count towards the length that is published, so it never runs ahead of its data.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>

#include "wire/meta.h"

namespace spate::client {

class WriteOrder {
 public:
  using Ticket = uint64_t;

  // How far the retired writes of the newest epoch reach. What an older one wrote has been cut.
  struct Extent {
    Epoch epoch = Epoch::none;
    uint64_t end = 0;
  };

  Ticket begin() {
    writes_.emplace_back();
    return issued();
  }

  // Adds to the space that an unfinished write takes.
  void count_bytes(Ticket ticket, uint64_t bytes) {
    writes_.at(ticket - retired_ - 1).bytes += bytes;
    begun_bytes_ += bytes;
  }

  // `stored` is the default Extent for a write that failed.
  void finish(Ticket ticket, Extent stored) {
    Write& write = writes_.at(ticket - retired_ - 1);
    write.finished = true;
    if (!write.disowned) write.stored = stored;
    for (; !writes_.empty() && writes_.front().finished; writes_.pop_front(), ++retired_) {
      retired_bytes_ += writes_.front().bytes;
      const Extent& next = writes_.front().stored;
      if (next.epoch > stored_.epoch) stored_ = next;
      if (next.epoch == stored_.epoch) stored_.end = std::max(stored_.end, next.end);
    }
  }

  // No write from `ticket` to the last one begun will count. For when one that the application was
  // told had succeeded turns out to have failed: the later ones would leave zeros in its place.
  void disown_from(Ticket ticket) {
    for (size_t i = ticket - retired_ - 1; i < writes_.size(); ++i) {
      writes_[i].disowned = true;
      writes_[i].stored = {};
    }
  }

  Ticket issued() const { return retired_ + writes_.size(); }
  Ticket retired() const { return retired_; }
  Extent stored() const { return stored_; }
  uint64_t begun_bytes() const { return begun_bytes_; }
  uint64_t retired_bytes() const { return retired_bytes_; }

 private:
  struct Write {
    bool finished = false;
    bool disowned = false;
    Extent stored;
    uint64_t bytes = 0;
  };

  std::deque<Write> writes_;
  Ticket retired_ = 0;
  Extent stored_;
  uint64_t begun_bytes_ = 0;
  uint64_t retired_bytes_ = 0;
};

}  // namespace spate::client
