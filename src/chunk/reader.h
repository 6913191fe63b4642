// Reads the bytes of one version from the disk, straight into the buffer that the caller gets.
#pragma once

#include "chunk/chunk_store.h"
#include "chunk/records.h"
#include "chunk/space.h"

namespace spate::chunk {

class Reader {
 public:
  Reader(io::Scheduler& scheduler, io::Disk& disk, Space& space)
      : scheduler_(scheduler), disk_(disk), space_(space) {}

  // As ChunkStore::read(). `record` is needed only during the call.
  void read(const wire::ChunkKey& key, const Record& record, uint32_t offset, uint32_t length,
            Callback<ChunkBytes> done);

 private:
  io::Scheduler& scheduler_;
  io::Disk& disk_;
  Space& space_;
};

}  // namespace spate::chunk
