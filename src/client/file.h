// An open file. Thread-safe. Operations keep it alive until they complete. Callbacks run on one of
// the client's threads, or inside the call if there is nothing to wait for; they must not block.
#pragma once

#include <memory>

#include "base/buffer.h"
#include "base/result.h"
#include "wire/meta.h"

namespace spate::client {

class File : public std::enable_shared_from_this<File> {
 public:
  // The latest attributes that this client knows.
  wire::InodeT inode() const;

  // Reads straight into the caller's memory, and gives the count: short only at the end of the
  // file.
  void read(uint64_t offset, Buffer into, Callback<size_t> done);

  // Writes straight from the caller's memory. By success the bytes are on stable storage on every
  // replica, and the file's length covers them. EFBIG past the largest size of a file.
  void write(uint64_t offset, Buffer data, Callback<> done);

  // Blocks until the file's mtime reflects every write that has completed. Call it before letting
  // go of a file that was written.
  Result<> flush();
};

}  // namespace spate::client
