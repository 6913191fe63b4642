// Requests about open files.
#include <fcntl.h>

#include "fuse/lock_operations.h"
#include "fuse/operations.h"

namespace spate::fuse {
namespace {

// Any request on a handle shows that its open, which discards the pages, is over.
void confirm_discard(Mount& mount, fuse_ino_t inode, FileHandle& handle) {
  if (handle.discarding_for == 0) return;
  mount.kernel_cache.on_pages_discarded(InodeId{inode}, handle.discarding_for.exchange(0));
}

void reply_pieces(fuse_req_t request, const Result<client::Pieces>& pieces) {
  if (!pieces) return reply_error(request, pieces.error());
  std::vector<iovec> vectors;
  vectors.reserve(pieces->size());
  for (const Buffer& piece : *pieces) vectors.push_back({piece.data(), piece.size()});
  fuse_reply_iov(request, vectors.data(), static_cast<int>(vectors.size()));
}

void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
             fuse_file_info* info) {
  Mount& mount = mount_of(request);
  confirm_discard(mount, inode, handle_of(info));
  const Result<> usable = check_locks(mount, inode, *info);
  if (!usable) return reply_error(request, usable.error());
  client::BufferedFile& file = handle_of(info).file;
  if (file.would_read_block(offset, size)) RequestLoop::step_aside();
  file.read(offset, size,
            [late = mount.late_replies.expect(), request](const Result<client::Pieces>& pieces) {
              reply_pieces(request, pieces);
            });
}

// The kernel does this itself only for writes that pass through its cache.
Result<> drop_privileges(fuse_req_t request, const wire::InodeT& file) {
  Mount& mount = mount_of(request);
  SPATE_TRY(drop_capability(request, file));
  const uint32_t set_ids = S_ISUID | ((file.mode & S_IXGRP) != 0 ? S_ISGID : 0);
  if ((file.mode & set_ids) == 0 || fuse_req_ctx(request)->uid == 0) return {};
  wire::ChangeRequestT changes;
  changes.mode = file.mode & ~set_ids;
  SPATE_TRY(mount.client.change(caller_of(request), {file.id}, std::move(changes)));
  fuse_lowlevel_notify_inval_inode(mount.session, raw(file.id), -1, 0);
  return {};
}

Result<> write_bytes(fuse_req_t request, const fuse_file_info& info, off_t offset,
                     std::span<const std::byte> bytes) {
  Mount& mount = mount_of(request);
  FileHandle& handle = handle_of(&info);
  // The kernel sends an fsync for O_SYNC only after a write that passes through its cache.
  const bool must_store = (info.flags & O_DIRECT) != 0 || (handle.appending && handle.synchronous);
  if (must_store) RequestLoop::step_aside();
  SPATE_TRY(check_locks(mount, raw(handle.inode), info));
  if (handle.appending) SPATE_TRY(drop_privileges(request, handle.file.file().inode()));
  const bool append = handle.appending && (info.flags & O_APPEND) != 0;
  Result<> written =
      handle.file.write(append ? std::nullopt : std::optional<uint64_t>(offset), bytes);
  if (handle.appending && !mount.direct_writes_discard_pages) {
    RequestLoop::step_aside();
    fuse_lowlevel_notify_inval_inode(mount.session, raw(handle.inode), offset, 0);
  }
  if (!written && info.writepage) {
    mount.kernel_cache.on_lost_write(handle.inode);  // The bytes stay in the kernel's pages.
    // The kernel would pass the error on to whoever reads the sealed file next.
    if (written.error().code == EPERM) {
      handle.file.refuse_at_flush();
      return {};
    }
  }
  return written && must_store ? handle.file.flush() : written;
}

void on_write(fuse_req_t request, fuse_ino_t, const char* data, size_t size, off_t offset,
              fuse_file_info* info) {
  const Result<> written =
      write_bytes(request, *info, offset, std::as_bytes(std::span(data, size)));
  if (!written) return reply_error(request, written.error());
  fuse_reply_write(request, size);
}

Result<> store_buffered(Mount& mount, const fuse_file_info& info) {
  FileHandle& handle = handle_of(&info);
  Result<> stored = check_locks(mount, raw(handle.inode), info);
  if (stored) stored = handle.file.flush();
  if (!stored) mount.kernel_cache.on_lost_write(handle.inode);
  return stored;
}

using ReleaseLocks = void (*)(Mount&, fuse_ino_t, const fuse_file_info&);

// `last` owns the handle, if this is its last close.
void close_handle(fuse_req_t request, const fuse_file_info& info, ReleaseLocks release_locks,
                  std::unique_ptr<FileHandle> last) {
  Mount& mount = mount_of(request);
  FileHandle& handle = handle_of(&info);
  const InodeId inode = handle.inode;
  if (mount.kernel_cache.was_locked(inode)) {
    RequestLoop::step_aside();
    const Result<> stored =
        handle.writable ? store_buffered(mount, info) : check_locks(mount, raw(inode), info);
    release_locks(mount, raw(inode), info);
    return reply_status(request, stored);
  }
  if (!handle.writable) return reply_status(request, {});
  handle.file.flush([late = mount.late_replies.expect(), last = std::move(last), &mount, request,
                     inode](const Result<>& stored) {
    if (!stored) mount.kernel_cache.on_lost_write(inode);
    reply_status(request, stored);
  });
}

void on_flush(fuse_req_t request, fuse_ino_t, fuse_file_info* info) {
  close_handle(request, *info, release_posix_locks, nullptr);
}

// MPI-IO counts on a sync to show what others have synced, too. The kernel then asks for the
// attributes before its next read, and drops its pages if they have changed; an appender's reads
// bypass it.
void on_fsync(fuse_req_t request, fuse_ino_t inode, int, fuse_file_info* info) {
  Mount& mount = mount_of(request);
  Result<> synced = store_buffered(mount, *info);
  if (synced && handle_of(info).appending) synced = handle_of(info).file.file().revalidate();
  fuse_lowlevel_notify_inval_inode(mount.session, inode, -1, 0);
  reply_status(request, synced);
}

// Pages of a shared mapping can be written after the last close().
void on_release(fuse_req_t request, fuse_ino_t inode, fuse_file_info* info) {
  Mount& mount = mount_of(request);
  confirm_discard(mount, inode, handle_of(info));
  close_handle(request, *info, release_handle_locks, mount.files.take(*info));
}

}  // namespace

void add_file_operations(fuse_lowlevel_ops& operations) {
  operations.read = on_read;
  operations.write = on_write;
  operations.flush = on_flush;
  operations.fsync = on_fsync;
  operations.release = on_release;
}

Result<> close_files(Mount& mount) {
  Result<> outcome;
  for (const auto& [number, handle] : mount.files.take_all()) {
    const Result<> flushed = handle->writable ? handle->file.flush() : Result<>();
    if (!flushed) outcome = fail_about("writes to an open file were lost", flushed.error());
  }
  return outcome;
}

}  // namespace spate::fuse
