#include "meta/permissions.h"

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

namespace spate::meta {
namespace {

using wire::has_access;
using wire::is_in_group;
using wire::is_privileged;

// A checked caller's supplementary groups are unknown. The kernel knows them, and has taken the
// set-group-id bit out of any mode that the caller may not give it to.
bool may_use_group(const Caller& caller, uint32_t gid) {
  return is_privileged(caller) || is_in_group(caller, gid);
}

// Without the group's execute bit, the set-group-id bit gives no privilege.
bool runs_as_group(const Inode& inode) {
  return (inode.mode & (S_ISGID | S_IXGRP)) == (S_ISGID | S_IXGRP);
}

void drop_set_ids(Inode& inode, const Caller& caller) {
  inode.mode &= ~S_ISUID;
  if (runs_as_group(inode) || !may_use_group(caller, inode.gid)) inode.mode &= ~S_ISGID;
}

}  // namespace

Caller unchecked(Caller caller) {
  caller.checked = false;
  return caller;
}

bool acts_as_owner(const Caller& caller, const Inode& inode) {
  return is_privileged(caller) || caller.uid == inode.uid;
}

Result<> check_access(const Caller& caller, const Inode& inode, uint32_t wanted) {
  if ((wanted & may_write) != 0) SPATE_TRY(check_mutable(inode));
  if (!has_access(caller, inode, wanted)) return refuse(EACCES);
  return {};
}

Result<> check_removal(const Caller& caller, const Inode& directory, const Inode& child) {
  SPATE_TRY(check_access(caller, directory, may_write | may_search));
  SPATE_TRY(check_mutable(child));
  const bool is_sticky = (directory.mode & S_ISVTX) != 0;
  if (is_sticky && !acts_as_owner(caller, directory) && !acts_as_owner(caller, child)) {
    return refuse(EPERM);
  }
  return {};
}

Result<> check_link(const Caller& caller, const Inode& inode) {
  if (acts_as_owner(caller, inode)) return {};
  if (!is_file(inode) || gives_privileges(inode) ||
      !check_access(caller, inode, may_read | may_write)) {
    return refuse(EPERM);
  }
  return {};
}

Result<> check_device(const Caller& caller, const Inode& inode) {
  // Overlay file systems mark removed files with these, and anyone may make one.
  const bool is_whiteout = inode.kind == wire::FileKind::character_device && inode.device == 0;
  if (is_device(inode) && !is_whiteout && !is_privileged(caller)) return refuse(EPERM);
  return {};
}

Result<> check_attribute_access(const Caller& caller, const Inode& inode, std::string_view name,
                                uint32_t wanted) {
  const bool writes = wanted == may_write;
  const int hidden = writes ? EPERM : ENODATA;
  if (name.starts_with("system.")) return {};
  if (name.starts_with("security.")) {
    return writes && !is_privileged(caller) ? refuse(EPERM) : Result<>();
  }
  if (name.starts_with("trusted.")) return is_privileged(caller) ? Result<>() : refuse(hidden);
  if (name.starts_with("user.")) {
    if (!is_file(inode) && !is_directory(inode)) return refuse(hidden);
    const bool is_sticky = is_directory(inode) && (inode.mode & S_ISVTX) != 0;
    if (writes && is_sticky && !acts_as_owner(caller, inode)) return refuse(EPERM);
  }
  return check_access(caller, inode, wanted);
}

Result<> check_change(const wire::ChangeRequestT& request, const Inode& inode) {
  const Caller& caller = *request.caller;
  SPATE_TRY(check_mutable(inode));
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

bool may_freeze(const Caller& caller, const Inode& inode) {
  const uint32_t wanted = is_directory(inode) ? may_read | may_write | may_search : may_write;
  return acts_as_owner(caller, inode) || has_access(caller, inode, wanted);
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
    if (runs_as_group(inode) && !may_use_group(caller, inode.gid)) inode.mode &= ~S_ISGID;
  }
}

void change_ownership(Inode& inode, const wire::ChangeRequestT& request) {
  if ((request.uid || request.gid) && !is_directory(inode)) drop_set_ids(inode, *request.caller);
  inode.uid = request.uid.value_or(inode.uid);
  inode.gid = request.gid.value_or(inode.gid);
  if (request.mode) {
    inode.mode = *request.mode & ALLPERMS;
    if (!may_use_group(*request.caller, inode.gid)) inode.mode &= ~S_ISGID;
  }
}

bool gives_privileges(const Inode& file) {
  return (file.mode & S_ISUID) != 0 || runs_as_group(file);
}

bool gives_more_than(const Caller& caller, const Inode& file) {
  return (gives_privileges(file) && caller.uid != file.uid) ||
         (runs_as_group(file) && !is_in_group(caller, file.gid));
}

void drop_privileges_on_write(Inode& file, const Caller& caller) {
  if (caller.uid != 0) drop_set_ids(file, caller);
}

}  // namespace spate::meta
