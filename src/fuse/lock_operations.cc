#include "fuse/lock_operations.h"

#include <fcntl.h>
#include <sys/file.h>

#include "fuse/operations.h"

namespace spate::fuse {
namespace {

client::Lock flock_of(fuse_ino_t inode, const fuse_file_info& info, wire::LockMode mode) {
  return {.inode = InodeId{inode},
          .family = wire::LockFamily::flock,
          .range = wire::whole_file(mode),
          .owner = client::LockOwner{info.lock_owner},
          .handle = client::LockHandle{info.fh}};
}

// The kernel has checked the range, and made it absolute.
client::Lock fcntl_lock_of(fuse_ino_t inode, const fuse_file_info& info, const struct flock& lock) {
  const auto first = static_cast<uint64_t>(lock.l_start);
  const uint64_t last = lock.l_len == 0 ? wire::last_lock_offset : first + lock.l_len - 1;
  wire::LockMode mode = wire::LockMode::none;
  if (lock.l_type == F_RDLCK) mode = wire::LockMode::shared;
  if (lock.l_type == F_WRLCK) mode = wire::LockMode::exclusive;
  return {.inode = InodeId{inode},
          .family = wire::LockFamily::fcntl,
          .range = {first, last, mode},
          .owner = client::LockOwner{info.lock_owner},
          .handle = client::LockHandle{info.fh},
          .pid = lock.l_pid};
}

void on_getlk(fuse_req_t request, fuse_ino_t inode, fuse_file_info* info, struct flock* lock) {
  mount_of(request).lock_waits.test(request, fcntl_lock_of(inode, *info, *lock));
}

void on_setlk(fuse_req_t request, fuse_ino_t inode, fuse_file_info* info, struct flock* lock,
              int may_wait) {
  mount_of(request).lock_waits.set(request, fcntl_lock_of(inode, *info, *lock), may_wait != 0);
}

void on_flock(fuse_req_t request, fuse_ino_t inode, fuse_file_info* info, int operation) {
  wire::LockMode mode = wire::LockMode::none;
  if ((operation & LOCK_SH) != 0) mode = wire::LockMode::shared;
  if ((operation & LOCK_EX) != 0) mode = wire::LockMode::exclusive;
  mount_of(request).lock_waits.set(request, flock_of(inode, *info, mode),
                                   (operation & LOCK_NB) == 0);
}

}  // namespace

void add_lock_operations(fuse_lowlevel_ops& operations) {
  operations.getlk = on_getlk;
  operations.setlk = on_setlk;
  operations.flock = on_flock;
}

Result<> check_locks(Mount& mount, fuse_ino_t inode, const fuse_file_info& info) {
  return mount.client.locks().check(InodeId{inode}, client::LockHandle{info.fh});
}

void release_posix_locks(Mount& mount, fuse_ino_t inode, const fuse_file_info& info) {
  if (mount.client.locks().on_close(InodeId{inode}, client::LockHandle{info.fh},
                                    client::LockOwner{info.lock_owner})) {
    mount.lock_waits.wake(InodeId{inode});
  }
}

void release_handle_locks(Mount& mount, fuse_ino_t inode, const fuse_file_info& info) {
  if (mount.client.locks().on_release(InodeId{inode}, client::LockHandle{info.fh})) {
    mount.lock_waits.wake(InodeId{inode});
  }
}

void end_lock_waits(Mount& mount) { mount.lock_waits.end(); }

}  // namespace spate::fuse
