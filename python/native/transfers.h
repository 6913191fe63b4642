// Reads and writes of any number and size, with a bounded window of them in flight. They block
// until the client has let go of every buffer.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "client/client.h"

namespace spate::python {

// Set once nobody waits for the outcome, so that no more need be started.
using Abandoned = std::atomic<bool>;

struct Transfer {
  std::shared_ptr<client::File> file;
  uint64_t offset = 0;
  Buffer bytes;
};

// Gives each one's count. After an EIO, those not yet started share that error, rather than each
// wait out a deadline.
std::vector<Result<size_t>> read_all(client::Client& client, const std::vector<Transfer>& reads,
                                     const Abandoned& abandoned);

// Starts no more after a failure.
Result<> write_all(const std::vector<Transfer>& writes, const Abandoned& abandoned);

}  // namespace spate::python
