#include "meta/permissions.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

namespace spate::meta {
namespace {

bool is_privileged(const Caller& caller) { return caller.checked || caller.uid == 0; }

bool acts_as_owner(const Caller& caller, const Inode& inode) {
  return is_privileged(caller) || caller.uid == inode.uid;
}

bool is_in_group(const Caller& caller, uint32_t gid) {
  return caller.gid == gid || std::ranges::find(caller.groups, gid) != caller.groups.end();
}

bool may_use_group(const Caller& caller, uint32_t gid) {
  return is_privileged(caller) || is_in_group(caller, gid);
}

// Without the group's execute bit, the set-group-id bit gives no privilege.
void drop_set_group_id(Inode& inode) {
  if ((inode.mode & S_IXGRP) != 0) inode.mode &= ~S_ISGID;
}

void drop_set_ids(Inode& inode) {
  inode.mode &= ~S_ISUID;
  drop_set_group_id(inode);
}

}  // namespace

Result<> check_access(const Caller& caller, const Inode& inode, uint32_t wanted) {
  if (is_privileged(caller)) return {};
  uint32_t allowed = inode.mode;
  if (caller.uid == inode.uid) {
    allowed >>= 6;
  } else if (is_in_group(caller, inode.gid)) {
    allowed >>= 3;
  }
  if ((allowed & wanted) != wanted) return refuse(EACCES);
  return {};
}

Result<> check_removal(const Caller& caller, const Inode& directory, const Inode& child) {
  SPATE_TRY(check_access(caller, directory, may_write | may_search));
  const bool is_sticky = (directory.mode & S_ISVTX) != 0;
  if (is_sticky && !acts_as_owner(caller, directory) && !acts_as_owner(caller, child)) {
    return refuse(EPERM);
  }
  return {};
}

Result<> check_change(const wire::ChangeRequestT& request, const Inode& inode) {
  const Caller& caller = *request.caller;
  if (is_privileged(caller)) return {};
  const bool is_owner = caller.uid == inode.uid;

  // By inode it is an ftruncate(), whose descriptor may be older than the mode. As in NFS, the
  // owner, who could change the mode anyway, is let through.
  if (request.length && !(is_owner && request.path.empty())) {
    SPATE_TRY(check_access(caller, inode, may_write));
  }
  if (is_owner) {
    if (request.uid && *request.uid != inode.uid) return refuse(EPERM);
    if (request.gid && *request.gid != inode.gid && !is_in_group(caller, *request.gid)) {
      return refuse(EPERM);
    }
    return {};
  }
  if (request.mode || request.uid || request.gid) return refuse(EPERM);
  if (request.atime_now && request.mtime_now) return check_access(caller, inode, may_write);
  const bool sets_mtime = request.mtime_ns || (request.mtime_now && !request.length);
  if (request.atime_ns || request.atime_now || sets_mtime) return refuse(EPERM);
  return {};
}

void set_ownership(Inode& inode, const Caller& caller, const Inode& directory, uint32_t mode) {
  const bool inherits_group = (directory.mode & S_ISGID) != 0;
  inode.uid = caller.uid;
  inode.gid = inherits_group ? directory.gid : caller.gid;
  if (is_symlink(inode)) {
    inode.mode = ACCESSPERMS;
  } else if (is_directory(inode)) {
    inode.mode = (mode & (ACCESSPERMS | S_ISVTX)) | (directory.mode & S_ISGID);
  } else {
    inode.mode = mode & ALLPERMS;
    if (!may_use_group(caller, inode.gid)) drop_set_group_id(inode);
  }
}

void change_ownership(Inode& inode, const wire::ChangeRequestT& request) {
  inode.uid = request.uid.value_or(inode.uid);
  inode.gid = request.gid.value_or(inode.gid);
  if ((request.uid || request.gid) && !is_directory(inode)) drop_set_ids(inode);
  if (request.mode) {
    inode.mode = *request.mode & ALLPERMS;
    if (!may_use_group(*request.caller, inode.gid)) inode.mode &= ~S_ISGID;
  }
}

void drop_privileges_on_write(Inode& file, const Caller& caller) {
  if (caller.uid != 0) drop_set_ids(file);
}

}  // namespace spate::meta
