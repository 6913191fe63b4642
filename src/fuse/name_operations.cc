// Requests about names and attributes.
#include <sys/statvfs.h>

#include <cstdio>
#include <limits>

#include "base/checksum.h"
#include "fuse/operations.h"

namespace spate::fuse {
namespace {

client::Client& client_of(fuse_req_t request) { return mount_of(request).client; }

// Times outside the years 1678 to 2262 are clamped, as other file systems clamp theirs.
int64_t to_nanoseconds(const timespec& time) {
  constexpr int64_t max_seconds = std::numeric_limits<int64_t>::max() / std::nano::den - 1;
  return std::clamp<int64_t>(time.tv_sec, -max_seconds, max_seconds) * std::nano::den +
         time.tv_nsec;
}

void reply_attributes(fuse_req_t request, const Result<wire::InodeT>& inode) {
  if (!inode) return reply_error(request, inode.error());
  mount_of(request).kernel_cache.on_attributes(*inode);
  const struct stat status = to_stat(*inode);
  fuse_reply_attr(request, &status, cache_seconds);
}

void on_lookup(fuse_req_t request, fuse_ino_t parent, const char* name) {
  const auto found = client_of(request).stat(caller_of(request), {InodeId{parent}, name}, false);
  if (!found || found->kind == wire::FileKind::file) {
    mount_of(request).reopenings.on_lookup(fuse_req_ctx(request)->pid,
                                           found ? found->id : InodeId::none);
  }
  reply_entry(request, found);
}

void on_forget(fuse_req_t request, fuse_ino_t inode, uint64_t lookups) {
  mount_of(request).kernel_cache.on_forget(InodeId{inode}, lookups);
  fuse_reply_none(request);
}

void on_getattr(fuse_req_t request, fuse_ino_t inode, fuse_file_info*) {
  reply_attributes(request, client_of(request).stat(caller_of(request), {InodeId{inode}}, false));
}

void on_setattr(fuse_req_t request, fuse_ino_t inode, struct stat* status, int fields,
                fuse_file_info*) {
  const auto has = [fields](int field) { return (fields & field) != 0; };
  wire::ChangeRequestT changes;
  if (has(FUSE_SET_ATTR_MODE)) changes.mode = status->st_mode & ALLPERMS;
  if (has(FUSE_SET_ATTR_UID)) changes.uid = status->st_uid;
  if (has(FUSE_SET_ATTR_GID)) changes.gid = status->st_gid;
  if (has(FUSE_SET_ATTR_SIZE)) changes.length = static_cast<uint64_t>(status->st_size);
  changes.atime_now = has(FUSE_SET_ATTR_ATIME_NOW);
  changes.mtime_now = has(FUSE_SET_ATTR_MTIME_NOW);
  if (has(FUSE_SET_ATTR_ATIME) && !changes.atime_now) {
    changes.atime_ns = to_nanoseconds(status->st_atim);
  }
  if (has(FUSE_SET_ATTR_MTIME) && !changes.mtime_now) {
    changes.mtime_ns = to_nanoseconds(status->st_mtim);
  }
  reply_attributes(
      request, client_of(request).change(caller_of(request), {InodeId{inode}}, std::move(changes)));
}

void on_readlink(fuse_req_t request, fuse_ino_t inode) {
  const auto link = client_of(request).stat(caller_of(request), {InodeId{inode}}, false);
  if (!link) return reply_error(request, link.error());
  fuse_reply_readlink(request, link->symlink_target.c_str());
}

void on_mkdir(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode) {
  reply_entry(request, client_of(request).make_directory(caller_of(request),
                                                         {InodeId{parent}, name}, mode & ALLPERMS));
}

void on_symlink(fuse_req_t request, const char* target, fuse_ino_t parent, const char* name) {
  reply_entry(request,
              client_of(request).make_symlink(caller_of(request), {InodeId{parent}, name}, target));
}

// EPERM is how POSIX says that a file system lacks this kind of node, or hard links.
void on_mknod(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode, dev_t) {
  if (!S_ISREG(mode)) return reply_error(request, {EPERM});
  const auto file = client_of(request).open(
      caller_of(request), {InodeId{parent}, name},
      {.read = true, .create = true, .exclusive = true, .mode = mode & ALLPERMS});
  if (!file) return reply_error(request, file.error());
  reply_entry(request, (*file)->inode());
}

void on_link(fuse_req_t request, fuse_ino_t, fuse_ino_t, const char*) {
  reply_error(request, {EPERM});
}

void on_unlink(fuse_req_t request, fuse_ino_t parent, const char* name) {
  reply_status(request, client_of(request).unlink(caller_of(request), {InodeId{parent}, name}));
}

void on_rmdir(fuse_req_t request, fuse_ino_t parent, const char* name) {
  reply_status(request,
               client_of(request).remove_directory(caller_of(request), {InodeId{parent}, name}));
}

void on_rename(fuse_req_t request, fuse_ino_t parent, const char* name, fuse_ino_t new_parent,
               const char* new_name, unsigned flags) {
  if ((flags & ~RENAME_NOREPLACE) != 0) return reply_error(request, {EINVAL});
  reply_status(request,
               client_of(request).rename(
                   caller_of(request), {InodeId{parent}, name}, {InodeId{new_parent}, new_name},
                   flags != 0 ? client::Rename::no_replace : client::Rename::replace));
}

void on_statfs(fuse_req_t request, fuse_ino_t) {
  const Result<wire::StatusReplyT> cluster = client_of(request).status();
  if (!cluster) return reply_error(request, cluster.error());
  struct statvfs status{};
  status.f_bsize = status.f_frsize = block_bytes;
  status.f_blocks = cluster->capacity_bytes / block_bytes;
  status.f_bfree = status.f_blocks - std::min(status.f_blocks, cluster->used_bytes / block_bytes);
  status.f_bavail = status.f_bfree;
  status.f_namemax = wire::max_name_bytes;
  fuse_reply_statfs(request, &status);
}

}  // namespace

void add_name_operations(fuse_lowlevel_ops& operations) {
  operations.lookup = on_lookup;
  operations.forget = on_forget;
  operations.getattr = on_getattr;
  operations.setattr = on_setattr;
  operations.readlink = on_readlink;
  operations.mkdir = on_mkdir;
  operations.symlink = on_symlink;
  operations.mknod = on_mknod;
  operations.link = on_link;
  operations.unlink = on_unlink;
  operations.rmdir = on_rmdir;
  operations.rename = on_rename;
  operations.statfs = on_statfs;
}

}  // namespace spate::fuse
