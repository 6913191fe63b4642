#include "meta/path.h"

#include <algorithm>
#include <cerrno>
#include <ranges>
#include <vector>

#include "meta/keys.h"

namespace spate::meta {
namespace {

constexpr int max_symlinks = 40;

std::string_view without_leading_slashes(std::string_view path) {
  return path.substr(std::min(path.find_first_not_of('/'), path.size()));
}

Result<std::optional<Inode>> step(Inodes& inodes, const Caller& caller, const Inode& directory,
                                  std::string_view name) {
  if (!is_directory(directory)) return refuse(ENOTDIR);
  SPATE_TRY(check_access(caller, directory, may_search));
  if (name.size() > wire::max_name_bytes) return refuse(ENAMETOOLONG);
  if (name == ".") return directory;
  if (name == "..") return SPATE_TRY(inodes.load(directory.parent));
  const InodeId way_down = inodes.way_down(directory.id);
  if (way_down == InodeId::none) return inodes.look_up(directory.id, name);
  Inode only_child = SPATE_TRY(inodes.load(way_down));
  if (only_child.name != name) return refuse_outside_scope();
  return only_child;
}

}  // namespace

Result<> check_path(std::string_view path) {
  if (path.size() > wire::max_path_bytes) return refuse(ENAMETOOLONG);
  if (path.contains('\0')) return fail(EINVAL, "a path cannot hold a NUL byte");
  return {};
}

Result<Place> resolve(Inodes& inodes, const Caller& caller, InodeId at, std::string_view path,
                      Follow follow, std::vector<InodeId>* passed) {
  SPATE_TRY(check_path(path));
  Inode current = SPATE_TRY(inodes.load(path.starts_with('/') ? InodeId::root : at));
  std::string expanded;  // Holds `path` once a symlink has been spliced into it.
  int symlinks = 0;
  for (path = without_leading_slashes(path); !path.empty(); path = without_leading_slashes(path)) {
    const std::string_view name = path.substr(0, path.find('/'));
    path.remove_prefix(name.size());
    const bool is_last = without_leading_slashes(path).empty();
    std::optional<Inode> child = SPATE_TRY(step(inodes, caller, current, name));
    if (passed != nullptr) passed->push_back(current.id);

    const bool follows =
        !is_last || follow == Follow::always || (follow == Follow::before_slash && !path.empty());
    if (child && is_symlink(*child) && follows) {
      if (++symlinks > max_symlinks) return refuse(ELOOP);
      if (passed != nullptr) passed->push_back(child->id);
      expanded = child->symlink_target + std::string(path);
      path = expanded;
      if (path.starts_with('/')) current = SPATE_TRY(inodes.load(InodeId::root));
    } else if (is_last) {
      return Place{std::move(current), std::string(name), std::move(child), !path.empty()};
    } else if (child) {
      current = *std::move(child);
    } else {
      return refuse(ENOENT);
    }
  }
  return Place{.inode = std::move(current)};
}

void prefetch_path(kv::Transaction& transaction, InodeId at, std::string_view path) {
  const InodeId start = path.starts_with('/') ? InodeId::root : at;
  transaction.prefetch(keys::inode(start));
  path = without_leading_slashes(path);
  const std::string_view name = path.substr(0, path.find('/'));
  if (!name.empty() && name.size() <= wire::max_name_bytes) {
    transaction.prefetch(keys::entry(start, name));
  }
}

Result<Inode> existing(Place place) {
  if (!place.inode) return refuse(ENOENT);
  if (place.has_trailing_slash && !is_directory(*place.inode)) return refuse(ENOTDIR);
  return *std::move(place.inode);
}

Result<Inode> resolve_existing(Inodes& inodes, const Caller& caller, InodeId at,
                               std::string_view path, bool follow) {
  return existing(
      SPATE_TRY(resolve(inodes, caller, at, path, follow ? Follow::always : Follow::before_slash)));
}

Result<std::string> path_to(Inodes& inodes, InodeId directory) {
  if (directory == InodeId::root) return "/";
  std::vector<std::string> names;
  SPATE_TRY(inodes.climb(SPATE_TRY(inodes.load(directory)),
                         [&](const Inode& ancestor) { names.push_back(ancestor.name); }));
  std::string path;
  for (const std::string& name : names | std::views::reverse) path += name + '/';
  path.pop_back();
  return path;
}

}  // namespace spate::meta
