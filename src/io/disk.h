// Asynchronous storage: one flat address space, of which only reserved ranges may be used.
#pragma once

#include <cstdint>
#include <vector>

#include "base/buffer.h"
#include "base/result.h"

namespace spate::io {

// A disk belongs to one Scheduler: operations start there, and their callbacks run there, never
// inside the call. Operations under way may finish in any order, and the caller bounds how many
// there are. Offsets, lengths and buffer addresses are multiples of Buffer::page_bytes, and no
// length is zero.
class Disk {
 public:
  // Waits until the device has let go of every buffer. Call it once the scheduler has stopped.
  virtual ~Disk() = default;

  // Fills all of `into`, or fails.
  virtual void read(uint64_t offset, Buffer into, Callback<> done) = 0;
  // Writes `parts` end to end. Until a sync, a power cut may lose or tear any of them.
  virtual void write(uint64_t offset, std::vector<Buffer> parts, Callback<> done) = 0;
  // Makes durable every write and reservation that finished before this call. After a failure
  // they are in doubt for good, whatever a later sync says.
  virtual void sync(Callback<> done) = 0;

  // Takes space for the range from the host, or fails with ENOSPC. Bytes already there are kept.
  virtual void reserve(uint64_t offset, uint64_t length, Callback<> done) = 0;
  // Gives the range's space back. Nothing else may touch the range until that has finished.
  virtual void discard(uint64_t offset, uint64_t length, Callback<> done) = 0;

  // The end of the highest range ever reserved.
  virtual uint64_t size_bytes() const = 0;
  // Fails, naming what is missing, if a range that was reserved and synced is no longer there.
  virtual Result<> check_present(uint64_t offset, uint64_t length) const = 0;
  // How much more the host could give now.
  virtual uint64_t room_bytes() const = 0;
};

}  // namespace spate::io
