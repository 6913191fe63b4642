// A disk of a storage node as it lies in a folder: its lock, its label and its chunk store.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "chunk/chunk_store.h"
#include "io/event_loop.h"
#include "io/lodger.h"

namespace spate::server {

class LocalDisk {
 public:
  struct Options {
    std::string folder;
    // Zero means as much as the folder's file system has room for.
    uint64_t capacity_bytes = 0;
    // Where the kernel forbids io_uring, threads are used whatever this says.
    bool use_io_uring = true;
    // What shares the folder's file system, and gives way to the store. May be null.
    io::Lodger* lodger = nullptr;
  };

  // Opens the disk, or makes a new one with a new id if the folder is missing or empty. Call it off
  // `loop`, which will own the store. EBUSY if another process has the folder.
  //
  // If the index, the journal or the data files are damaged or missing, what is left is set aside
  // in the subfolder `damaged-<id>`, and the result is a new, empty disk of the same cluster.
  static Result<std::unique_ptr<LocalDisk>> open(io::EventLoop& loop, Options options);
  // Destroy only after the loop has stopped.
  virtual ~LocalDisk() = default;

  virtual DiskId id() const = 0;
  // None until the disk has joined a cluster.
  virtual ClusterId cluster() const = 0;
  // Writes the cluster on the label, durably. Any one thread may call this and cluster().
  virtual Result<> join(ClusterId cluster) = 0;

  // The damaged disks whose remains this folder keeps, in order. Any thread may call this and
  // discard().
  virtual std::vector<DiskId> set_aside() const = 0;
  // Deletes the remains of one, which may hold a last copy until no chain lists it. This blocks for
  // as long as deleting large files takes. Safe to repeat.
  virtual Result<> discard(DiskId disk) = 0;

  virtual chunk::ChunkStore& store() = 0;
};

}  // namespace spate::server
