#include "fuse/operations.h"

#include "base/checksum.h"
#include "base/log.h"

namespace spate::fuse {
namespace {

timespec to_timespec(int64_t nanoseconds) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(Duration(nanoseconds));
  const int64_t rest = nanoseconds % std::nano::den;
  return {seconds.count(), rest < 0 ? rest + std::nano::den : rest};
}

mode_t type_of(wire::FileKind kind) {
  if (kind == wire::FileKind::directory) return S_IFDIR;
  return kind == wire::FileKind::symlink ? S_IFLNK : S_IFREG;
}

}  // namespace

Mount& mount_of(fuse_req_t request) { return *static_cast<Mount*>(fuse_req_userdata(request)); }

wire::CallerT caller_of(fuse_req_t request) {
  const fuse_ctx* context = fuse_req_ctx(request);
  wire::CallerT caller;
  caller.uid = context->uid;
  caller.gid = context->gid;
  caller.checked = true;
  return caller;
}

struct stat to_stat(const wire::InodeT& inode) {
  struct stat status{};
  status.st_ino = raw(inode.id);
  status.st_mode = type_of(inode.kind) | inode.mode;
  status.st_nlink = inode.links;
  status.st_uid = inode.uid;
  status.st_gid = inode.gid;
  status.st_size = static_cast<off_t>(inode.length);
  status.st_blocks = static_cast<blkcnt_t>(round_up(inode.length, block_bytes) / 512);
  // Programs size their buffers by it: large enough to spare calls, small enough for a seek.
  status.st_blksize = 128 * kib;
  status.st_atim = to_timespec(inode.atime_ns);
  status.st_mtim = to_timespec(inode.mtime_ns);
  status.st_ctim = to_timespec(inode.ctime_ns);
  return status;
}

fuse_entry_param to_entry(const wire::InodeT& inode) {
  return {.ino = raw(inode.id),
          .attr = to_stat(inode),
          .attr_timeout = cache_seconds,
          .entry_timeout = cache_seconds};
}

// The application sees only the errno, so the cause of an EIO has to be in the log.
void reply_error(fuse_req_t request, const Error& error) {
  if (error.code == EIO) log::error("{}", error.message);
  fuse_reply_err(request, error.code);
}

void reply_status(fuse_req_t request, const Result<>& result) {
  if (!result) return reply_error(request, result.error());
  fuse_reply_err(request, 0);
}

void reply_entry(fuse_req_t request, const Result<wire::InodeT>& inode) {
  if (!inode) return reply_error(request, inode.error());
  KernelCache& cache = mount_of(request).kernel_cache;
  cache.on_lookup(*inode);
  const fuse_entry_param entry = to_entry(*inode);
  if (fuse_reply_entry(request, &entry) != 0) cache.on_forget(inode->id, 1);
}

}  // namespace spate::fuse
