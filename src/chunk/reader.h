// Reads the bytes of one version from the disk, straight into the buffer that the caller gets.
#pragma once

#include "chunk/chunk_store.h"
#include "chunk/overlay.h"
#include "chunk/records.h"
#include "chunk/space.h"

namespace spate::chunk {

// The bytes from `offset` up to `end` out of `blocks`, which begin at `start` and are whole, but
// for the last of a version. A block wanted only in part is verified, and may give EBADMSG.
Result<ChunkBytes> narrow(const wire::ChunkKey& key, const ChunkBytes& blocks, uint32_t start,
                          uint32_t offset, uint32_t end);

class Reader {
 public:
  Reader(io::Scheduler& scheduler, Overlay& overlay, Space& space)
      : scheduler_(scheduler), overlay_(overlay), space_(space) {}

  // As ChunkStore::read(). `record` is needed only during the call.
  void read(const wire::ChunkKey& key, const Record& record, uint32_t offset, uint32_t length,
            Callback<ChunkBytes> done);

 private:
  io::Scheduler& scheduler_;
  Overlay& overlay_;
  Space& space_;
};

}  // namespace spate::chunk
