// Requests that make names, move them and remove them.
#include <cstdio>

#include "fuse/operations.h"

namespace spate::fuse {
namespace {

using client::Location;

client::Client& client_of(fuse_req_t request) { return mount_of(request).client; }

// For every change to names, but the creating of a file that is then open.
void note_change(fuse_req_t request) {
  mount_of(request).kernel_cache.on_names_changed(current_time());
}

void reply_made(fuse_req_t request, const Location& name, Result<wire::InodeT> made) {
  note_change(request);
  reply_entry(request, name, std::move(made));
}

void make_and_reply(fuse_req_t request, fuse_ino_t parent, const char* name, const auto& make) {
  const Location location{InodeId{parent}, name};
  const Result<> allowed = check_may_make(request);
  reply_made(request, location, allowed ? make(location) : fail(allowed.error()));
}

void on_mkdir(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode) {
  make_and_reply(request, parent, name, [&](const Location& location) {
    return client_of(request).make_directory(caller_of(request), location, mode & ALLPERMS);
  });
}

void on_symlink(fuse_req_t request, const char* target, fuse_ino_t parent, const char* name) {
  make_and_reply(request, parent, name, [&](const Location& location) {
    return client_of(request).make_symlink(caller_of(request), location, target);
  });
}

Result<wire::InodeT> make_node(fuse_req_t request, const Location& location, mode_t mode,
                               dev_t device) {
  const auto make_special = [&](wire::FileKind kind, dev_t number) {
    return client_of(request).make_special(caller_of(request), location, kind, mode & ALLPERMS,
                                           number);
  };
  if (S_ISFIFO(mode)) return make_special(wire::FileKind::fifo, 0);
  if (S_ISSOCK(mode)) return make_special(wire::FileKind::socket, 0);
  if (S_ISCHR(mode)) return make_special(wire::FileKind::character_device, device);
  if (S_ISBLK(mode)) return make_special(wire::FileKind::block_device, device);
  const client::OpenOptions options{
      .read = true, .create = true, .exclusive = true, .mode = mode & ALLPERMS};
  return SPATE_TRY(client_of(request).open(caller_of(request), location, options))->inode();
}

void on_mknod(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode, dev_t device) {
  make_and_reply(request, parent, name, [&](const Location& location) {
    return make_node(request, location, mode, device);
  });
}

void on_link(fuse_req_t request, fuse_ino_t inode, fuse_ino_t parent, const char* name) {
  if (!mount_of(request).retries.take_link(thread_of(request), InodeId{inode})) {
    const Result<> current = check_cached_name(request, InodeId{inode});
    if (!current) return reply_error(request, current.error());
  }
  const Location location{InodeId{parent}, name};
  reply_made(request, location,
             client_of(request).link(caller_of(request), {InodeId{inode}}, location));
}

void reply_removal(fuse_req_t request, const Location& name, Result<> removed) {
  Mount& mount = mount_of(request);
  note_change(request);
  if (removed) mount.cached_names.on_removed(name);
  reply_status(request, unless_removed(mount, raw(name.at), std::move(removed)));
}

void on_unlink(fuse_req_t request, fuse_ino_t parent, const char* name) {
  const Location location{InodeId{parent}, name};
  reply_removal(request, location, client_of(request).unlink(caller_of(request), location));
}

void on_rmdir(fuse_req_t request, fuse_ino_t parent, const char* name) {
  const Location location{InodeId{parent}, name};
  reply_removal(request, location,
                client_of(request).remove_directory(caller_of(request), location));
}

Result<> rename_entry(fuse_req_t request, const Location& from, const Location& to,
                      unsigned flags) {
  Mount& mount = mount_of(request);
  mount.retries.take(thread_of(request), InodeId::none);
  client::Rename how = client::Rename::replace;
  if (flags == RENAME_NOREPLACE) {
    how = client::Rename::no_replace;
  } else if (flags == RENAME_EXCHANGE) {
    how = client::Rename::exchange;
  } else if (flags != 0) {
    return fail(EINVAL, "the flags {:#x} of a rename are not supported", flags);
  }
  Result<> renamed = mount.client.rename(caller_of(request), from, to, how);
  note_change(request);
  if (renamed) {
    mount.cached_names.on_renamed(from, to, how);
    mount.directory_places.on_renamed(from, to, how);
  }
  const InodeId suspect = mount.cached_names.find(from.at, current_time()) ? from.at : to.at;
  return unless_removed(mount, raw(suspect), std::move(renamed));
}

void on_rename(fuse_req_t request, fuse_ino_t parent, const char* name, fuse_ino_t new_parent,
               const char* new_name, unsigned flags) {
  reply_status(request, rename_entry(request, {InodeId{parent}, name},
                                     {InodeId{new_parent}, new_name}, flags));
}

}  // namespace

void add_name_operations(fuse_lowlevel_ops& operations) {
  operations.mkdir = on_mkdir;
  operations.symlink = on_symlink;
  operations.mknod = on_mknod;
  operations.link = on_link;
  operations.unlink = on_unlink;
  operations.rmdir = on_rmdir;
  operations.rename = on_rename;
}

}  // namespace spate::fuse
