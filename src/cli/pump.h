// Moves one stream into another, with several reads and writes in flight.
#pragma once

#include <functional>
#include <semaphore>

#include "base/units.h"
#include "cli/volume.h"

namespace spate::cli {

// Thread-safe. Each copy has one piece of memory, and borrows more from a stock that all share:
// a lone big file gets a deep pipeline, and many at once need no more.
class Pump {
 public:
  static constexpr size_t piece_bytes = 4 * mib;
  static constexpr size_t shared_pieces = 12;

  // Copies to the real end of `from`; `expected_bytes` only guides reading ahead. Nothing is left
  // in flight, even after a failure. `on_written` gets the size of each piece written.
  Result<> copy(Stream& from, Stream& to, uint64_t expected_bytes,
                const std::function<void(size_t)>& on_written);

  // The same for a regular file of `length` bytes and an empty one, which gets its holes.
  Result<> copy_sparse(Stream& from, Stream& to, uint64_t length,
                       const std::function<void(size_t)>& on_written);

 private:
  class Transfer;

  std::counting_semaphore<> stock_{shared_pieces};
};

}  // namespace spate::cli
