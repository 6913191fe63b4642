// Requests that open and create files.
#include <fcntl.h>

#include "client/locks.h"
#include "fuse/operations.h"

namespace spate::fuse {
namespace {

using FilePtr = std::shared_ptr<client::File>;

// Each is a name that other clients made and removed again during one call.
constexpr int max_lost_races = 64;

client::OpenOptions access_of(const fuse_file_info& info) {
  const int access = info.flags & O_ACCMODE;
  return {.read = access != O_WRONLY, .write = access != O_RDONLY, .recalls_lazily = true};
}

// Waits out the loss of any lock, so that a new opening does not inherit the writes it cost.
void settle_locks(Mount& mount, InodeId inode) {
  std::ignore = mount.client.locks().check(inode, client::LockHandle::none);
}

// Never blocks: discarding only attributes waits for no page.
void add_handle(Mount& mount, FilePtr file, const wire::InodeT& inode, fuse_file_info& info) {
  const client::OpenOptions access = access_of(info);
  // The kernel appends at the length that it has cached, without asking again. So an appender's
  // writes bypass its cache, and are placed here.
  const bool appending = access.write && (info.flags & O_APPEND) != 0;
  const bool sealed = !access.write && !inode.seals.empty();
  // Nothing can keep a mapping from before the seal from storing into the kernel's pages.
  const bool pages_may_lie =
      sealed && file->was_opened_to_write() && mappable_files(mount).contains(inode.id);
  FileHandle& handle = mount.files.add(
      info, std::make_unique<FileHandle>(
                client::BufferedFile(std::move(file), (info.flags & O_DIRECT) == 0), inode.id,
                access.write, appending, /*synchronous=*/(info.flags & O_DSYNC) != 0,
                /*mappable=*/access.read && access.write && !appending));
  // A change can pass check_locks(), and then wait for longer than the lease lasts.
  if (access.write) {
    handle.file.set_permit(std::bind_front(&client::Locks::check_not_lost, &mount.client.locks(),
                                           inode.id, client::LockHandle{info.fh}));
  }
  info.direct_io = appending || pages_may_lie;
  // All that a close would do is end fcntl locks, which then end with the handle.
  info.noflush = sealed && !mount.kernel_cache.was_locked(inode.id);

  const KernelCache::Staleness stale = mount.kernel_cache.on_open(inode);
  if (stale.attributes) {
    fuse_lowlevel_notify_inval_inode(mount.session, raw(inode.id), -1, 0);
    mount.kernel_cache.on_attributes_discarded(inode.id, inode.data_version);
  }
  info.keep_cache = !stale.pages;
  if (stale.pages && !info.direct_io) handle.discarding_for = inode.data_version;
}

// One request to open a file that the kernel knows.
struct Opening {
  LateReplies::Token late;
  fuse_req_t request;
  InodeId id;
  fuse_file_info info;
  bool is_retry;

  // Opening by the cached name, if there is one, checks that name in the same request.
  client::Location location() const {
    Mount& mount = mount_of(request);
    const auto name = is_retry ? std::nullopt : mount.cached_names.find(id, current_time());
    return with_seal(mount, name.value_or(client::Location{id}));
  }

  Result<wire::InodeT> check(const Result<FilePtr>& file) const {
    if (!file) {
      Error error = file.error();
      if (!is_retry && error.code != EIO) return send_back(request, id);
      if (error.code == ESTALE) error.code = ENOENT;
      return fail(std::move(error));
    }
    wire::InodeT opened = (*file)->inode();
    if (is_retry) return opened;
    if (opened.id != id || opened.links == 0) return send_back(request, id);
    // sendfile(), copy_file_range() and page faults stop at the length that the kernel has, even if
    // it has been discarded. The retry's look-up brings the new one.
    if (access_of(info).read && mount_of(request).kernel_cache.has_grown(opened)) {
      return send_back(request, id);
    }
    return opened;
  }

  void answer(Result<FilePtr> file) {
    Mount& mount = mount_of(request);
    const Result<wire::InodeT> inode = check(file);
    if (!inode) return reply_error(request, inode.error());
    add_handle(mount, *std::move(file), *inode, info);
    if (fuse_reply_open(request, &info) != 0) mount.files.take(info);
  }
};

void finish_opening(Opening opening, Result<FilePtr> file) {
  Mount& mount = mount_of(opening.request);
  if (!file || !mount.kernel_cache.was_locked(opening.id)) return opening.answer(std::move(file));
  mount.helpers.post([&mount, opening = std::move(opening), file = std::move(file)]() mutable {
    settle_locks(mount, opening.id);
    opening.answer(std::move(file));
  });
}

void on_open(fuse_req_t request, fuse_ino_t inode, fuse_file_info* info) {
  Mount& mount = mount_of(request);
  Opening opening{mount.late_replies.expect(), request, InodeId{inode}, *info,
                  mount.retries.take(thread_of(request), InodeId{inode})};
  client::Location location = opening.location();
  if (const client::OpenOptions access = access_of(*info); access.write) {
    RequestLoop::step_aside();
    return finish_opening(std::move(opening),
                          mount.client.open(caller_of(request), std::move(location), access));
  }
  mount.client.open_to_read(caller_of(request), std::move(location),
                            [opening = std::move(opening)](Result<FilePtr> file) mutable {
                              finish_opening(std::move(opening), std::move(file));
                            });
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
  SPATE_TRY(check_may_make(request));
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
    if (file) mount.kernel_cache.on_created(location.at, (*file)->inode());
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
  if (mount.kernel_cache.was_locked(inode.id)) settle_locks(mount, inode.id);
  add_handle(mount, *file, inode, *info);
  if (fuse_reply_create(request, &entry, info) != 0) {
    mount.files.take(*info);
    mount.kernel_cache.on_forget(inode.id, 1);
  }
}

}  // namespace

void add_open_operations(fuse_lowlevel_ops& operations) {
  operations.open = on_open;
  operations.create = on_create;
}

}  // namespace spate::fuse
