// Requests that look names up.
#include <sys/syscall.h>

#include <thread>

#include "base/files.h"
#include "fuse/operations.h"

namespace spate::fuse {
namespace {

using client::Location;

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

void answer_lookup(fuse_req_t request, const Location& name, Result<wire::InodeT> found,
                   const Loan& loan) {
  Retries& retries = mount_of(request).retries;
  if (found) {
    retries.on_lookup(thread_of(request), *found);
  } else {
    retries.on_failed_lookup(thread_of(request));
    const std::optional<double> lent = loan.seconds_left(current_time());
    if (found.error().code == ENOENT && lent) {
      const fuse_entry_param absent{.entry_timeout = *lent};
      fuse_reply_entry(request, &absent);
      return;
    }
  }
  reply_entry(request, name, std::move(found), loan);
}

bool may_be_renamed(Mount& mount, const Location& name, const wire::InodeT& found) {
  return mount.may_inspect_callers &&
         mount.cached_names.may_have_moved(found, name, current_time());
}

// Whether the answer shows that another client has moved or removed what the kernel has cached.
bool is_surprising(Mount& mount, const Location& name, const Result<wire::InodeT>& found) {
  if (!found) return found.error().code == ESTALE;
  return may_be_renamed(mount, name, *found) ||
         (found->kind == wire::FileKind::directory &&
          mount.directory_places.is_elsewhere(found->id, name.at));
}

// Blocks.
void answer_surprising_lookup(fuse_req_t request, const Location& name, Result<wire::InodeT> found,
                              const Loan& loan) {
  Mount& mount = mount_of(request);
  if (!found) {
    if (!exists_by_cached_names(request, name)) found.error().code = ENOENT;
    return answer_lookup(request, name, std::move(found), loan);
  }
  mount.directory_places.make_way(*mount.session, thread_of(request), found->id, name);
  // After another client's rename(a, b), a rename(a, b) here would find the file under both names,
  // the first from the cache, and the kernel would report success without asking. Only a rename may
  // be sent back for that: the kernel would not retry a mkdir() or a link().
  if (may_be_renamed(mount, name, *found) && is_renaming(thread_of(request)) &&
      mount.retries.try_expect_lookup(thread_of(request))) {
    return reply_error(request, {ESTALE});
  }
  answer_lookup(request, name, std::move(found), loan);
}

void on_lookup(fuse_req_t request, fuse_ino_t parent, const char* text) {
  Mount& mount = mount_of(request);
  const InodeId directory{parent};
  mount.directory_places.hold_retry(thread_of(request), directory, text);
  mount.kernel_cache.on_search(directory);
  const Loan loan = borrow(mount, directory);
  mount.client.stat(
      caller_of(request), {directory, text, loan.seal}, false,
      [late = mount.late_replies.expect(), &mount, request, name = Location{directory, text},
       loan](Result<wire::InodeT> found) mutable {
        if (!is_surprising(mount, name, found)) {
          return answer_lookup(request, name, std::move(found), loan);
        }
        mount.helpers.post([late = std::move(late), request, name, found = std::move(found), loan] {
          answer_surprising_lookup(request, name, found, loan);
        });
      });
}

void on_forget(fuse_req_t request, fuse_ino_t inode, uint64_t lookups) {
  Mount& mount = mount_of(request);
  if (mount.kernel_cache.on_forget(InodeId{inode}, lookups)) {
    mount.directory_places.on_forgotten(InodeId{inode});
  }
  fuse_reply_none(request);
}

// The kernel keeps the target for as long as the inode, since it never changes.
void on_readlink(fuse_req_t request, fuse_ino_t inode) {
  Mount& mount = mount_of(request);
  const Result<wire::InodeT> link = unless_removed(
      mount, inode,
      mount.client.stat(caller_of(request), with_seal(mount, {InodeId{inode}}), false));
  if (!link) return reply_error(request, link.error());
  fuse_reply_readlink(request, link->symlink_target.c_str());
}

}  // namespace

Result<> check_cached_name(fuse_req_t request, InodeId inode) {
  Mount& mount = mount_of(request);
  if (mount.retries.take(thread_of(request), inode)) return {};
  const std::optional<Location> name = mount.cached_names.find(inode, current_time());
  if (!name) return {};
  const Result<wire::InodeT> found =
      mount.client.stat(caller_of(request), with_seal(mount, *name), false);
  if (found && found->id == inode) return {};
  if (!found && found.error().code == EIO) return fail(found.error());
  return send_back(request, inode);
}

void add_lookup_operations(fuse_lowlevel_ops& operations) {
  operations.lookup = on_lookup;
  operations.forget = on_forget;
  operations.readlink = on_readlink;
}

}  // namespace spate::fuse
