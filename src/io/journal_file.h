// A small file of fixed size for a write-ahead journal, in which a write is durable as it finishes.
#pragma once

#include <cstdint>
#include <vector>

#include "base/buffer.h"
#include "base/result.h"

namespace spate::io {

// It belongs to one Scheduler, as a Disk does, and wants the same alignment. A new one holds zeros.
class JournalFile {
 public:
  // Waits until the device has let go of every buffer. Call it once the scheduler has stopped.
  virtual ~JournalFile() = default;

  virtual uint64_t size_bytes() const = 0;
  // Random, never zero, and the same for as long as the file exists.
  virtual uint64_t salt() const = 0;

  // These two block, and are for opening. What load() gives is durable.
  virtual Result<Buffer> load() = 0;
  virtual Result<> blank_page(uint64_t offset) = 0;

  // Writes `parts` end to end. Until the callback, a power cut may lose or tear any of them.
  virtual void write(uint64_t offset, std::vector<Buffer> parts, Callback<> done) = 0;

  // A number kept apart from the file. It outlives the process, but a power cut may bring back an
  // earlier one.
  virtual uint64_t witness() const = 0;
  virtual void set_witness(uint64_t sequence) = 0;
};

}  // namespace spate::io
