// A disk of a storage node as it lies in a folder: its lock, its label and its chunk store.
#pragma once

#include <memory>
#include <string>

#include "chunk/chunk_store.h"
#include "io/event_loop.h"

namespace spate::server {

class LocalDisk {
 public:
  struct Options {
    std::string folder;
    // Zero means as much as the folder's file system has room for.
    uint64_t capacity_bytes = 0;
    // Where the kernel forbids io_uring, threads are used whatever this says.
    bool use_io_uring = true;
  };

  // Opens the disk, or makes a new one with a new id if the folder is missing or empty. Call it off
  // `loop`, which will own the store. EBUSY if another process has the folder.
  static Result<std::unique_ptr<LocalDisk>> open(io::EventLoop& loop, Options options);
  // Destroy only after the loop has stopped.
  virtual ~LocalDisk() = default;

  virtual DiskId id() const = 0;
  // None until the disk has joined a cluster.
  virtual ClusterId cluster() const = 0;
  // Writes the cluster on the label, durably. Any one thread may call this and cluster().
  virtual Result<> join(ClusterId cluster) = 0;

  virtual chunk::ChunkStore& store() = 0;
};

}  // namespace spate::server
