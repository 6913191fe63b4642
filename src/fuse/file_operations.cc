// Requests about open files.
#include <fcntl.h>

#include "client/locks.h"
#include "fuse/lock_operations.h"
#include "fuse/operations.h"

namespace spate::fuse {
namespace {

using FilePtr = std::shared_ptr<client::File>;

// Each is a name that other clients made and removed again during one call.
constexpr int max_lost_races = 64;

client::OpenOptions access_of(const fuse_file_info& info) {
  const int access = info.flags & O_ACCMODE;
  return {.read = access != O_WRONLY, .write = access != O_RDONLY};
}

void add_handle(Mount& mount, FilePtr file, const wire::InodeT& inode, fuse_file_info& info) {
  const client::OpenOptions access = access_of(info);
  // The kernel appends at the length that it has cached, without asking again. So an appender's
  // writes bypass its cache, and are placed here.
  const bool appending = access.write && (info.flags & O_APPEND) != 0;
  // Settles the loss of any lock, so that a new opening does not inherit the writes it cost.
  std::ignore = mount.client.locks().check(inode.id, client::LockHandle::none);
  FileHandle& handle = mount.files.add(
      info, std::make_unique<FileHandle>(
                client::BufferedFile(std::move(file), (info.flags & O_DIRECT) == 0), inode.id,
                access.write, appending, /*synchronous=*/(info.flags & O_DSYNC) != 0,
                /*mappable=*/access.read && access.write && !appending));
  // A change can pass check_locks(), and then wait for longer than the lease lasts.
  handle.file.set_permit(std::bind_front(&client::Locks::check_not_lost, &mount.client.locks(),
                                         inode.id, client::LockHandle{info.fh}));
  info.direct_io = appending;

  const KernelCache::Staleness stale = mount.kernel_cache.on_open(inode);
  if (stale.attributes) {
    fuse_lowlevel_notify_inval_inode(mount.session, raw(inode.id), -1, 0);
    mount.kernel_cache.on_attributes_discarded(inode.id, inode.data_version);
  }
  info.keep_cache = !stale.pages;
  if (stale.pages && !appending) handle.discarding_for = inode.data_version;
}

// Any request on a handle shows that its open, which discards the pages, is over.
void confirm_discard(Mount& mount, fuse_ino_t inode, FileHandle& handle) {
  if (handle.discarding_for == 0) return;
  mount.kernel_cache.on_pages_discarded(InodeId{inode}, handle.discarding_for.exchange(0));
}

// Opening by the cached name, if there is one, checks that name in the same request.
Result<FilePtr> open_inode(fuse_req_t request, InodeId inode, const client::OpenOptions& access) {
  Mount& mount = mount_of(request);
  if (mount.retries.take(thread_of(request), inode)) {
    Result<FilePtr> file = mount.client.open(caller_of(request), {inode}, access);
    if (!file && file.error().code == ESTALE) file.error().code = ENOENT;
    return file;
  }
  const client::Location location =
      mount.cached_names.find(inode, current_time()).value_or(client::Location{inode});
  Result<FilePtr> file = mount.client.open(caller_of(request), location, access);
  if (!file) return file.error().code == EIO ? file : send_back(request, inode);
  const wire::InodeT opened = (*file)->inode();
  if (opened.id != inode || opened.links == 0) return send_back(request, inode);
  // sendfile(), copy_file_range() and page faults stop at the length that the kernel has, even if
  // it has been discarded. The retry's look-up brings the new one.
  if (access.read && mount.kernel_cache.has_grown(opened)) return send_back(request, inode);
  return file;
}

void on_open(fuse_req_t request, fuse_ino_t inode, fuse_file_info* info) {
  Mount& mount = mount_of(request);
  const Result<FilePtr> file = open_inode(request, InodeId{inode}, access_of(*info));
  if (!file) return reply_error(request, file.error());
  add_handle(mount, *file, (*file)->inode(), *info);
  if (fuse_reply_open(request, info) != 0) mount.files.take(*info);
}

wire::CallerT unchecked_caller_of(fuse_req_t request) {
  wire::CallerT caller = caller_of(request);
  caller.checked = false;
  const int count = fuse_req_getgroups(request, 0, nullptr);
  caller.groups.resize(std::max(count, 0));
  if (count > 0 && fuse_req_getgroups(request, count, caller.groups.data()) != count) {
    caller.groups.clear();
  }
  return caller;
}

// Another client may have made the name since the kernel found it absent, and the kernel has then
// checked nothing about that file. Anything but a regular file goes back to it: whether a symlink
// may be followed is its decision.
Result<FilePtr> create_or_open(fuse_req_t request, const client::Location& location, mode_t mode,
                               const fuse_file_info& info) {
  Mount& mount = mount_of(request);
  client::Client& client = mount.client;
  client::OpenOptions creating = access_of(info);
  creating.create = true;
  creating.exclusive = true;
  creating.mode = mode & ALLPERMS;
  client::OpenOptions opening = access_of(info);
  opening.truncate = (info.flags & O_TRUNC) != 0;

  for (int races = 0; races < max_lost_races; ++races) {
    Result<FilePtr> file = unless_removed(mount, raw(location.at),
                                          client.open(caller_of(request), location, creating));
    if (file || file.error().code != EEXIST || (info.flags & O_EXCL) != 0) return file;
    const Result<wire::InodeT> found = client.stat(caller_of(request), location, false);
    if (!found && found.error().code == ENOENT) continue;
    if (!found) return fail(found.error());
    if (found->kind != wire::FileKind::file) break;
    return client.open(unchecked_caller_of(request), {found->id}, opening);
  }
  return fail({ESTALE});
}

void on_create(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode,
               fuse_file_info* info) {
  Mount& mount = mount_of(request);
  const client::Location location{InodeId{parent}, name};
  const Result<FilePtr> file = create_or_open(request, location, mode, *info);
  mount.retries.take(thread_of(request), InodeId::none);
  if (!file) return reply_error(request, file.error());

  const wire::InodeT inode = (*file)->inode();
  const fuse_entry_param entry = hand_out(mount, location, inode);
  add_handle(mount, *file, inode, *info);
  if (fuse_reply_create(request, &entry, info) != 0) {
    mount.files.take(*info);
    mount.kernel_cache.on_forget(inode.id, 1);
  }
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
  ++mount.reads_under_way;
  handle_of(info).file.read(offset, size, [&mount, request](const Result<client::Pieces>& pieces) {
    reply_pieces(request, pieces);
    if (--mount.reads_under_way == 0) mount.reads_under_way.notify_all();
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
  SPATE_TRY(check_locks(mount, raw(handle.inode), info));
  if (handle.appending) SPATE_TRY(drop_privileges(request, handle.file.file().inode()));
  const bool append = handle.appending && (info.flags & O_APPEND) != 0;
  Result<> written =
      handle.file.write(append ? std::nullopt : std::optional<uint64_t>(offset), bytes);
  if (handle.appending && !mount.direct_writes_discard_pages) {
    fuse_lowlevel_notify_inval_inode(mount.session, raw(handle.inode), offset, 0);
  }
  // The kernel sends an fsync for O_SYNC only after a write that passes through its cache.
  const bool direct = (info.flags & O_DIRECT) != 0;
  if (written && (direct || (handle.appending && handle.synchronous))) return handle.file.flush();
  return written;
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

Result<> store_before_closing(Mount& mount, const fuse_file_info& info) {
  const FileHandle& handle = handle_of(&info);
  return handle.writable ? store_buffered(mount, info)
                         : check_locks(mount, raw(handle.inode), info);
}

void on_flush(fuse_req_t request, fuse_ino_t inode, fuse_file_info* info) {
  Mount& mount = mount_of(request);
  const Result<> stored = store_before_closing(mount, *info);
  release_posix_locks(mount, inode, *info);
  reply_status(request, stored);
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
  const std::unique_ptr<FileHandle> handle = mount.files.take(*info);
  confirm_discard(mount, inode, *handle);
  const Result<> stored = store_before_closing(mount, *info);
  release_handle_locks(mount, inode, *info);
  reply_status(request, stored);
}

}  // namespace

void add_file_operations(fuse_lowlevel_ops& operations) {
  operations.open = on_open;
  operations.create = on_create;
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
  while (const size_t reads = mount.reads_under_way) mount.reads_under_way.wait(reads);
  return outcome;
}

}  // namespace spate::fuse
