// Who may do what, by Linux's rules. Root, and a caller whom the kernel has checked, may do all.
#pragma once

#include "meta/inodes.h"
#include "wire/access.h"

namespace spate::meta {

using Caller = wire::CallerT;

using wire::may_read;
using wire::may_search;
using wire::may_write;

// For requests that no system call stands behind, so that the kernel cannot have checked them.
Caller unchecked(Caller caller);

bool acts_as_owner(const Caller& caller, const Inode& inode);

// EACCES unless the caller has all of `wanted`. Nobody may write to what is sealed: that is EPERM.
Result<> check_access(const Caller& caller, const Inode& inode, uint32_t wanted);

// Whether the caller may take `child` out of `directory`, which may be sticky.
Result<> check_removal(const Caller& caller, const Inode& directory, const Inode& child);

// Whether the caller may give the inode another name, as with Linux's protected_hardlinks.
Result<> check_link(const Caller& caller, const Inode& inode);

// Whether the caller may make this new inode, which may be a device.
Result<> check_device(const Caller& caller, const Inode& inode);

// The rules of xattr(7). `wanted` is may_read or may_write.
Result<> check_attribute_access(const Caller& caller, const Inode& inode, std::string_view name,
                                uint32_t wanted);

Result<> check_change(const wire::ChangeRequestT& request, const Inode& inode);

// Whether the caller may seal the inode, as part of a tree of their own.
bool may_freeze(const Caller& caller, const Inode& inode);

// Sets the owner, the group and the mode of something new in `directory`.
void set_ownership(Inode& inode, const Caller& caller, const Inode& directory, uint32_t mode);

// Applies the request's owner, group and mode, dropping the set-id bits where Linux does.
void change_ownership(Inode& inode, const wire::ChangeRequestT& request);

// Whether the file runs as its owner or its group.
bool gives_privileges(const Inode& file);
// Whether it runs as a user or a group that the caller is not.
bool gives_more_than(const Caller& caller, const Inode& file);

// A file that an ordinary user alters no longer runs as its owner or its group.
void drop_privileges_on_write(Inode& file, const Caller& caller);

}  // namespace spate::meta
