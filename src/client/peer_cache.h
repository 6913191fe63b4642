// A client's cache of files that cannot change: in its own folder, and in those of its group. Each
// block has one keeper, which reads it from the storage nodes for all the others. Thread-safe.
#pragma once

#include <memory>
#include <vector>

#include "client/chunk_reader.h"
#include "wire/peers.h"

namespace spate::client {

struct Context;

class PeerCache {
 public:
  // By the context's options. The session has started.
  // Null if the disk or the group fails, which must not stop the application.
  static Result<std::unique_ptr<PeerCache>> start(Context& context);
  // Only once the data path and the session have stopped.
  ~PeerCache();

  // As DataPath::read(), for a chunk that has `chunk_length` bytes in the grant's epoch. A count is
  // short only if the chunk has yet to be loaded from its bucket.
  void read(ChunkRead read, uint32_t chunk_length);
  // Not from a callback.
  wire::PeerCountersT counters();
  uint64_t size_bytes() const;
  // Tells the group, if that can be done quickly.
  void leave();

 private:
  class Parts;
  explicit PeerCache(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace spate::client
