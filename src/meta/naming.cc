#include "meta/naming.h"

#include "meta/keys.h"

namespace spate::meta {

Inode new_inode(InodeId id, wire::FileKind kind, int64_t now_ns) {
  Inode inode;
  inode.id = id;
  inode.kind = kind;
  inode.links = is_directory(inode) ? 2 : 1;
  inode.atime_ns = inode.mtime_ns = inode.ctime_ns = now_ns;
  inode.data_version = 1;
  return inode;
}

Result<> add_first_name(Trees& trees, const Inode& directory, std::string_view name, Inode& inode) {
  inode.parent = directory.id;
  inode.tree = directory.tree;
  if (is_directory(inode)) {
    inode.layout = directory.layout;
    inode.name = name;
  }
  SPATE_TRY(trees.inodes().add_entry(directory, name, inode));
  return trees.charge(inode.tree, usage_of(inode));
}

Result<> add_name(Trees& trees, const Inode& directory, std::string_view name, Inode& inode) {
  Inodes& inodes = trees.inodes();
  SPATE_TRY(trees.adopt(directory, inode));
  if (is_directory(inode)) inode.name = name;
  inode.ctime_ns = inodes.now_ns();
  SPATE_TRY(inodes.add_entry(directory, name, inode));
  return inodes.save(inode);
}

Result<> drop_name(Trees& trees, const Inode& directory, std::string_view name, Inode inode) {
  Inodes& inodes = trees.inodes();
  const bool is_last = is_directory(inode) || inode.links == 1;
  if (is_last) SPATE_TRY(trees.release(inode));
  SPATE_TRY(inodes.remove_entry(directory, name, inode));
  if (is_last) {
    if (!is_file(inode)) {
      inodes.erase(inode);
      return {};
    }
    inodes.transaction().set(keys::orphan(inode.id), "");
  }
  --inode.links;
  if (inode.parent == directory.id) inode.parent = InodeId::none;
  inode.ctime_ns = inodes.now_ns();
  return inodes.save(inode);
}

}  // namespace spate::meta
