// Requests about open files.
#include <fcntl.h>

#include "base/log.h"
#include "fuse/operations.h"

namespace spate::fuse {
namespace {

using FilePtr = std::shared_ptr<client::File>;

FileHandle& handle_of(const fuse_file_info* info) { return HandleTable<FileHandle>::get(*info); }

client::OpenOptions access_of(const fuse_file_info& info) {
  const int access = info.flags & O_ACCMODE;
  return {.read = access != O_WRONLY, .write = access != O_RDONLY};
}

void add_handle(Mount& mount, FilePtr file, const wire::InodeT& inode, fuse_file_info& info) {
  const bool writable = access_of(info).write;
  // The kernel appends at the length that it has cached, without asking again. So an appender's
  // writes bypass its cache, and are placed here.
  const bool appending = writable && (info.flags & O_APPEND) != 0;
  FileHandle& handle =
      mount.files.add(info, std::make_unique<FileHandle>(
                                client::BufferedFile(std::move(file), (info.flags & O_DIRECT) == 0),
                                writable, appending));
  info.direct_io = appending;
  info.noflush = !writable;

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

void on_open(fuse_req_t request, fuse_ino_t inode, fuse_file_info* info) {
  Mount& mount = mount_of(request);
  const Result<FilePtr> file =
      mount.client.open(caller_of(request), {InodeId{inode}}, access_of(*info));
  const bool has_name = file ? (*file)->inode().links > 0 : file.error().code != ESTALE;
  if (!mount.reopenings.admit(fuse_req_ctx(request)->pid, InodeId{inode}, has_name)) {
    return reply_error(request, {ESTALE});
  }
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

void on_create(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode,
               fuse_file_info* info) {
  Mount& mount = mount_of(request);
  client::OpenOptions options = access_of(*info);
  options.create = true;
  options.exclusive = true;
  options.mode = mode & ALLPERMS;
  Result<FilePtr> file = mount.client.open(caller_of(request), {InodeId{parent}, name}, options);

  // Another client made the name first. The kernel has checked nothing about that file.
  const bool lost_race = !file && file.error().code == EEXIST && (info->flags & O_EXCL) == 0;
  if (lost_race) {
    options.exclusive = false;
    options.truncate = (info->flags & O_TRUNC) != 0;
    file = mount.client.open(unchecked_caller_of(request), {InodeId{parent}, name}, options);
  }
  if (!file) return reply_error(request, file.error());

  const wire::InodeT inode = (*file)->inode();
  fuse_entry_param entry = to_entry(inode);
  if (lost_race) entry.entry_timeout = 0;  // The name may be a symlink to it.
  mount.kernel_cache.on_lookup(inode);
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
  ++mount.reads_under_way;
  handle_of(info).file.read(offset, size, [&mount, request](const Result<client::Pieces>& pieces) {
    reply_pieces(request, pieces);
    if (--mount.reads_under_way == 0) mount.reads_under_way.notify_all();
  });
}

void on_write(fuse_req_t request, fuse_ino_t inode, const char* data, size_t size, off_t offset,
              fuse_file_info* info) {
  Mount& mount = mount_of(request);
  FileHandle& handle = handle_of(info);
  const bool append = handle.appending && (info->flags & O_APPEND) != 0;
  Result<> written = handle.file.write(append ? std::nullopt : std::optional<uint64_t>(offset),
                                       std::as_bytes(std::span(data, size)));
  if (handle.appending && !mount.direct_writes_discard_pages) {
    fuse_lowlevel_notify_inval_inode(mount.session, inode, offset, 0);
  }
  // The kernel sends no fsync after a write that bypasses its cache.
  if (written && handle.appending && (info->flags & O_DSYNC) != 0) written = handle.file.flush();
  if (!written) return reply_error(request, written.error());
  fuse_reply_write(request, size);
}

void flush_and_reply(fuse_req_t request, fuse_ino_t inode, FileHandle& handle) {
  const Result<> flushed = handle.file.flush();
  if (!flushed) mount_of(request).kernel_cache.on_lost_write(InodeId{inode});
  reply_status(request, flushed);
}

void on_flush(fuse_req_t request, fuse_ino_t inode, fuse_file_info* info) {
  FileHandle& handle = handle_of(info);
  handle.writable ? flush_and_reply(request, inode, handle) : reply_status(request, {});
}

void on_fsync(fuse_req_t request, fuse_ino_t inode, int, fuse_file_info* info) {
  flush_and_reply(request, inode, handle_of(info));
}

// Pages of a shared mapping can be written after the last close().
void on_release(fuse_req_t request, fuse_ino_t inode, fuse_file_info* info) {
  Mount& mount = mount_of(request);
  const std::unique_ptr<FileHandle> handle = mount.files.take(*info);
  confirm_discard(mount, inode, *handle);
  on_flush(request, inode, info);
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
