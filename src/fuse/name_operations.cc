// Requests that look names up, make them and remove them.
#include <sys/syscall.h>

#include <cstdio>
#include <thread>

#include "base/files.h"
#include "fuse/operations.h"

namespace spate::fuse {
namespace {

using client::Location;

client::Client& client_of(fuse_req_t request) { return mount_of(request).client; }

void reply_entry(fuse_req_t request, const Location& name, Result<wire::InodeT> outcome) {
  Mount& mount = mount_of(request);
  const Result<wire::InodeT> inode = unless_removed(mount, raw(name.at), std::move(outcome));
  if (!inode) return reply_error(request, inode.error());
  const fuse_entry_param entry = hand_out(mount, name, *inode);
  if (fuse_reply_entry(request, &entry) != 0) mount.kernel_cache.on_forget(inode->id, 1);
}

// False if it cannot be told, as when this process may not trace that one.
bool is_renaming(pid_t thread) {
  // The call is shown only once the thread has gone to sleep on its request.
  for (int tries = 0; tries < 100; ++tries) {
    const std::string call =
        read_small_file(fmt::format("/proc/{}/syscall", thread), kib).value_or("");
    const auto is = [&call](int number) { return call.starts_with(fmt::format("{} ", number)); };
#ifdef SYS_rename
    if (is(SYS_rename)) return true;
#endif
    if (!call.starts_with("running")) return is(SYS_renameat) || is(SYS_renameat2);
    std::this_thread::sleep_for(1ms);
  }
  return false;
}

// After another client's rename(a, b), a rename(a, b) here would find the file under both names,
// the first from the cache, and the kernel would report success without asking. Only a rename may
// be sent back for that: the kernel would not retry a mkdir() or a link().
bool would_rename_to_itself(fuse_req_t request, const Location& name, const wire::InodeT& found) {
  Mount& mount = mount_of(request);
  return mount.may_inspect_callers &&
         mount.cached_names.may_have_moved(found, name, current_time()) &&
         is_renaming(thread_of(request));
}

// For a name in a directory that is gone: whether the cached names that led there now lead to one
// that has it. If not, ENOENT is the better answer, since the kernel retries a mkdir() or a link()
// after ESTALE only from the request that follows the look-up.
bool exists_by_cached_names(fuse_req_t request, Location name) {
  Mount& mount = mount_of(request);
  while (const std::optional<Location> above = mount.cached_names.find(name.at, current_time())) {
    name = {above->at, above->path + '/' + name.path};
    const Result<wire::InodeT> found = mount.client.stat(caller_of(request), name, false);
    if (found) return true;
    if (found.error().code != ESTALE) return found.error().code != ENOENT;
  }
  return false;
}

void on_lookup(fuse_req_t request, fuse_ino_t parent, const char* name) {
  Mount& mount = mount_of(request);
  Retries& retries = mount.retries;
  const Location location{InodeId{parent}, name};
  Result<wire::InodeT> found = client_of(request).stat(caller_of(request), location, false);
  if (found && found->kind == wire::FileKind::directory) {
    mount.directory_places.make_way(*mount.session, found->id, location.at);
  }
  if (!found) {
    if (found.error().code == ESTALE && !exists_by_cached_names(request, location)) {
      found.error().code = ENOENT;
    }
    retries.on_failed_lookup(thread_of(request));
  } else if (would_rename_to_itself(request, location, *found) &&
             retries.try_expect_lookup(thread_of(request))) {
    return reply_error(request, {ESTALE});
  } else {
    retries.on_lookup(thread_of(request), *found);
  }
  reply_entry(request, location, std::move(found));
}

void on_forget(fuse_req_t request, fuse_ino_t inode, uint64_t lookups) {
  Mount& mount = mount_of(request);
  if (mount.kernel_cache.on_forget(InodeId{inode}, lookups)) {
    mount.directory_places.on_forgotten(InodeId{inode});
  }
  fuse_reply_none(request);
}

void on_readlink(fuse_req_t request, fuse_ino_t inode) {
  const auto link =
      unless_removed(mount_of(request), inode,
                     client_of(request).stat(caller_of(request), {InodeId{inode}}, false));
  if (!link) return reply_error(request, link.error());
  fuse_reply_readlink(request, link->symlink_target.c_str());
}

void on_mkdir(fuse_req_t request, fuse_ino_t parent, const char* name, mode_t mode) {
  const Location location{InodeId{parent}, name};
  reply_entry(request, location,
              client_of(request).make_directory(caller_of(request), location, mode & ALLPERMS));
}

void on_symlink(fuse_req_t request, const char* target, fuse_ino_t parent, const char* name) {
  const Location location{InodeId{parent}, name};
  reply_entry(request, location,
              client_of(request).make_symlink(caller_of(request), location, target));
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
  const Location location{InodeId{parent}, name};
  reply_entry(request, location, make_node(request, location, mode, device));
}

void on_link(fuse_req_t request, fuse_ino_t inode, fuse_ino_t parent, const char* name) {
  const Result<> current = check_cached_name(request, InodeId{inode});
  if (!current) return reply_error(request, current.error());
  const Location location{InodeId{parent}, name};
  reply_entry(request, location,
              client_of(request).link(caller_of(request), {InodeId{inode}}, location));
}

void reply_removal(fuse_req_t request, const Location& name, Result<> removed) {
  Mount& mount = mount_of(request);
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

Result<> check_cached_name(fuse_req_t request, InodeId inode) {
  Mount& mount = mount_of(request);
  if (mount.retries.take(thread_of(request), inode)) return {};
  const std::optional<Location> name = mount.cached_names.find(inode, current_time());
  if (!name) return {};
  const Result<wire::InodeT> found = mount.client.stat(caller_of(request), *name, false);
  if (found && found->id == inode) return {};
  if (!found && found.error().code == EIO) return fail(found.error());
  return send_back(request, inode);
}

void add_name_operations(fuse_lowlevel_ops& operations) {
  operations.lookup = on_lookup;
  operations.forget = on_forget;
  operations.readlink = on_readlink;
  operations.mkdir = on_mkdir;
  operations.symlink = on_symlink;
  operations.mknod = on_mknod;
  operations.link = on_link;
  operations.unlink = on_unlink;
  operations.rmdir = on_rmdir;
  operations.rename = on_rename;
}

}  // namespace spate::fuse
