// Requests about flock and fcntl locks, and what the other requests owe to locks.
#pragma once

#include "base/result.h"
#include "fuse/libfuse.h"

namespace spate::fuse {

struct Mount;

void add_lock_operations(fuse_lowlevel_ops& operations);

// Call it before using a file's handle. EIO if the handle held a lock that was lost. Blocks while
// it is in doubt whether this mount's locks on the file still hold.
Result<> check_locks(Mount& mount, fuse_ino_t inode, const fuse_file_info& info);

// For every close, and for the last one. Each blocks until other clients can take the locks.
void release_posix_locks(Mount& mount, fuse_ino_t inode, const fuse_file_info& info);
void release_handle_locks(Mount& mount, fuse_ino_t inode, const fuse_file_info& info);

// Before unmounting: answers every request for a lock, and refuses later ones. May be repeated.
void end_lock_waits(Mount& mount);

}  // namespace spate::fuse
