// Gives inodes names and takes them away, keeping their links, times and trees right. Nothing here
// checks permissions or quotas.
#pragma once

#include <string_view>

#include "meta/trees.h"

namespace spate::meta {

// With one link, no owner and no place yet.
Inode new_inode(InodeId id, wire::FileKind kind, int64_t now_ns);

// Enters a new inode in the directory. The caller completes and saves it.
Result<> add_first_name(Trees& trees, const Inode& directory, std::string_view name, Inode& inode);

// Enters and saves an inode that is moved or linked. Its link count is up to the caller.
Result<> add_name(Trees& trees, const Inode& directory, std::string_view name, Inode& inode);

// With its last name a file becomes an orphan, and anything else goes. A directory must be empty.
// If it meets a damaged record, nothing has changed.
Result<> drop_name(Trees& trees, const Inode& directory, std::string_view name, Inode inode);

}  // namespace spate::meta
