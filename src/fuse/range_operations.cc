// Requests about ranges of open files: allocating them, punching and finding holes, and copying.
#include <fcntl.h>
#include <unistd.h>

#include "base/text.h"
#include "cluster/stripe.h"
#include "fuse/lock_operations.h"
#include "fuse/operations.h"
#include "fuse/range_copy.h"

namespace spate::fuse {
namespace {

// No space is set aside, so all that can be done is to refuse what cannot possibly fit.
Result<> check_room(Mount& mount, const wire::InodeT& file, uint64_t offset, uint64_t size) {
  const uint64_t limit = cluster::max_file_bytes(file.layout.chunk_bytes());
  if (offset + size > limit) return fail(EFBIG, "the file cannot be longer than {} bytes", limit);
  if (size <= file.allocated_bytes) return {};
  const wire::StatusReplyT cluster = SPATE_TRY(mount.client.status());
  // The disks of nodes that are away are not counted, so with none there is nothing to go by.
  if (cluster.capacity_bytes == 0 || size - file.allocated_bytes <= free_bytes(cluster)) return {};
  return fail(ENOSPC, "the cluster has only {} free", format_size(free_bytes(cluster)));
}

Result<> change_range(Mount& mount, client::BufferedFile& file, int mode, uint64_t offset,
                      uint64_t size) {
  const int action = mode & ~FALLOC_FL_KEEP_SIZE;
  if (action == FALLOC_FL_PUNCH_HOLE) return file.punch_hole(offset, size);
  if (action != 0 && action != FALLOC_FL_ZERO_RANGE) {
    return fail(EOPNOTSUPP, "the mode {:#x} of fallocate is not supported", mode);
  }
  SPATE_TRY(check_room(mount, file.file().inode(), offset, size));
  // Growing comes first, since a quota may refuse it.
  if ((mode & FALLOC_FL_KEEP_SIZE) == 0) SPATE_TRY(file.allocate(offset + size));
  if (action == FALLOC_FL_ZERO_RANGE) return file.punch_hole(offset, size);
  return {};
}

void on_fallocate(fuse_req_t request, fuse_ino_t inode, int mode, off_t offset, off_t size,
                  fuse_file_info* info) {
  Mount& mount = mount_of(request);
  Result<> done = check_locks(mount, inode, *info);
  if (done) done = change_range(mount, handle_of(info).file, mode, offset, size);
  reply_status(request, done);
}

Result<uint64_t> seek_in_file(Mount& mount, fuse_ino_t inode, off_t offset, int whence,
                              const fuse_file_info* info) {
  SPATE_TRY(check_locks(mount, inode, *info));
  if (offset < 0) return fail(ENXIO, "the offset is negative");
  // The kernel does not send a mapping's dirty pages first, and a copy would skip them as holes.
  if (mappable_files(mount).contains(InodeId{inode})) fetch_dirty_pages(mount, InodeId{inode});
  return handle_of(info).file.seek(offset,
                                   whence == SEEK_DATA ? client::Seek::data : client::Seek::hole);
}

// The kernel sends only SEEK_DATA and SEEK_HOLE.
void on_lseek(fuse_req_t request, fuse_ino_t inode, off_t offset, int whence,
              fuse_file_info* info) {
  const Result<uint64_t> found = seek_in_file(mount_of(request), inode, offset, whence, info);
  if (!found) return reply_error(request, found.error());
  fuse_reply_lseek(request, static_cast<off_t>(*found));
}

void on_copy_file_range(fuse_req_t request, fuse_ino_t from_inode, off_t from_offset,
                        fuse_file_info* from, fuse_ino_t to_inode, off_t to_offset,
                        fuse_file_info* to, size_t size, int) {
  const Result<uint64_t> copied = [&]() -> Result<uint64_t> {
    SPATE_TRY(check_locks(mount_of(request), from_inode, *from));
    SPATE_TRY(check_locks(mount_of(request), to_inode, *to));
    FileHandle& target = handle_of(to);
    const uint64_t count =
        SPATE_TRY(copy_range(handle_of(from).file, from_offset, target.file, to_offset, size));
    if (target.synchronous) SPATE_TRY(target.file.flush());
    return count;
  }();
  if (!copied) return reply_error(request, copied.error());
  fuse_reply_write(request, *copied);
}

}  // namespace

void add_range_operations(fuse_lowlevel_ops& operations) {
  operations.fallocate = on_fallocate;
  operations.lseek = on_lseek;
  operations.copy_file_range = on_copy_file_range;
}

}  // namespace spate::fuse
