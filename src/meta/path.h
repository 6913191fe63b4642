// Path resolution, as in path_resolution(7).
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "meta/inodes.h"
#include "meta/permissions.h"

namespace spate::meta {

// Where a path leads.
struct Place {
  // The directory in which `name`, the last component, was looked up. The name is empty if the path
  // has no component.
  Inode directory;
  std::string name;
  std::optional<Inode> inode;
  bool has_trailing_slash = false;

  // Whether `name` could be made or removed, unlike "." and "..".
  bool is_entry() const { return !name.empty() && name != "." && name != ".."; }
};

// What to do with a symlink in the last position.
enum class Follow { always, before_slash, never };

// EINVAL for a NUL byte, or ENAMETOOLONG.
Result<> check_path(std::string_view path);

// Only the last component may be missing. A path that begins with a slash starts at the root.
// `passed` gains the directories that were searched and the symlinks that were followed.
Result<Place> resolve(Inodes& inodes, const Caller& caller, InodeId at, std::string_view path,
                      Follow follow, std::vector<InodeId>* passed = nullptr);

// ENOENT if nothing is there, and ENOTDIR if a slash follows what is not a directory.
Result<Inode> existing(Place place);

Result<Inode> resolve_existing(Inodes& inodes, const Caller& caller, InodeId at,
                               std::string_view path, bool follow);

// The directory's path from the root. That of a detached one begins with its old name.
Result<std::string> path_to(Inodes& inodes, InodeId directory);

// Announces the first keys that resolve() will read.
void prefetch_path(kv::Transaction& transaction, InodeId at, std::string_view path);

}  // namespace spate::meta
