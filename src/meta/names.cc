// The procedures that read and change directories. Where several errors apply, the order of the
// checks picks the one that Linux gives.
#include "meta/procedures.h"

namespace spate::meta {
namespace {

constexpr size_t max_list_entries = 1024;

Result<Place> resolve_entry(Tree& tree, const Caller& caller, InodeId at, std::string_view path) {
  return resolve(tree, caller, at, path, Follow::never);
}

// Removes what is at `place`, which has to be an empty directory or else no directory at all.
Result<> remove(Tree& tree, const Caller& caller, const Place& place, bool as_directory) {
  const Inode& inode = *place.inode;
  SPATE_TRY(check_removal(caller, place.directory, inode));
  if (is_directory(inode) != as_directory) return refuse(as_directory ? ENOTDIR : EISDIR);
  if (as_directory && !SPATE_TRY(tree.is_empty(inode.id))) return refuse(ENOTEMPTY);
  tree.remove_entry(place.directory.id, place.name, inode);
  tree.drop_link(inode);
  return {};
}

Result<> check_shape_of_rename(Tree& tree, const Place& from, const Place& to, bool no_replace) {
  if (!from.is_entry()) return refuse(EBUSY);
  if (!to.is_entry()) return refuse(no_replace ? EEXIST : EBUSY);
  if (!from.inode) return refuse(ENOENT);
  if (to.inode && no_replace) return refuse(EEXIST);
  if (!is_directory(*from.inode) && (from.has_trailing_slash || to.has_trailing_slash)) {
    return refuse(ENOTDIR);
  }
  if (from.directory.id == to.directory.id) return {};
  if (is_directory(*from.inode) && SPATE_TRY(tree.contains(from.inode->id, to.directory))) {
    return fail(EINVAL, "a directory cannot be moved into itself");
  }
  if (to.inode && is_directory(*to.inode) &&
      SPATE_TRY(tree.contains(to.inode->id, from.directory))) {
    return refuse(ENOTEMPTY);
  }
  return {};
}

}  // namespace

Result<Inode> add_inode(Context& context, const Caller& caller, const Place& place,
                        wire::FileKind kind, uint32_t mode) {
  SPATE_TRY(check_access(caller, place.directory, may_write | may_search));
  Inode inode;
  inode.id = context.fresh_id;
  inode.kind = kind;
  inode.links = is_directory(inode) ? 2 : 1;
  inode.atime_ns = inode.mtime_ns = inode.ctime_ns = context.tree.now_ns();
  inode.data_version = 1;
  inode.tree = place.directory.tree;
  set_ownership(inode, caller, place.directory, mode);
  context.tree.add_entry(place.directory.id, place.name, inode);
  return inode;
}

Result<wire::InodeReplyT> run(Context& context, const wire::StatRequestT& request) {
  Inode inode = SPATE_TRY(
      resolve_existing(context.tree, *request.caller, request.at, request.path, request.follow));
  return reply_with(SPATE_TRY(context.tree.with_attributes(std::move(inode))));
}

Result<wire::ListReplyT> run(Context& context, const wire::ListRequestT& request) {
  if (request.after.size() > wire::max_name_bytes) return refuse(ENAMETOOLONG);
  const Inode directory = SPATE_TRY(context.tree.load(request.directory));
  if (!is_directory(directory)) return refuse(ENOTDIR);
  // A listing shows attributes, so it takes the right to search too.
  SPATE_TRY(check_access(*request.caller, directory, may_read | may_search));

  const size_t limit =
      request.limit == 0 ? max_list_entries : std::min<size_t>(request.limit, max_list_entries);
  wire::ListReplyT reply;
  reply.parent = directory.parent;
  reply.entries = SPATE_TRY(context.tree.list(directory.id, request.after, limit + 1));
  reply.more = reply.entries.size() > limit;
  if (reply.more) reply.entries.pop_back();
  return reply;
}

Result<wire::InodeReplyT> run(Context& context, const wire::MakeRequestT& request) {
  const bool makes_symlink = request.kind == wire::FileKind::symlink;
  if (makes_symlink) {
    if (request.symlink_target.empty()) return refuse(ENOENT);
    SPATE_TRY(check_path(request.symlink_target));
  } else if (request.kind != wire::FileKind::directory) {
    return fail(EINVAL, "only a directory or a symlink can be made this way");
  }
  const Place place =
      SPATE_TRY(resolve_entry(context.tree, *request.caller, request.at, request.path));
  if (place.inode) return refuse(EEXIST);
  if (makes_symlink && place.has_trailing_slash) return refuse(ENOENT);

  Inode inode = SPATE_TRY(add_inode(context, *request.caller, place, request.kind, request.mode));
  if (makes_symlink) {
    inode.symlink_target = request.symlink_target;
    inode.length = request.symlink_target.size();
  } else {
    inode.parent = place.directory.id;
    inode.layout = place.directory.layout;
  }
  context.tree.save(inode);
  return reply_with(std::move(inode));
}

Result<wire::EmptyT> run(Context& context, const wire::RemoveRequestT& request) {
  const Place place =
      SPATE_TRY(resolve_entry(context.tree, *request.caller, request.at, request.path));
  if (!place.inode) return refuse(ENOENT);
  if (!place.is_entry()) {
    if (!request.directory) return refuse(is_directory(*place.inode) ? EISDIR : EINVAL);
    if (place.name.empty()) return refuse(EBUSY);
    return refuse(place.name == "." ? EINVAL : ENOTEMPTY);
  }
  if (place.has_trailing_slash && !request.directory) {
    return refuse(is_directory(*place.inode) ? EISDIR : ENOTDIR);
  }
  SPATE_TRY(remove(context.tree, *request.caller, place, request.directory));
  return wire::EmptyT{};
}

Result<wire::EmptyT> run(Context& context, const wire::RenameRequestT& request) {
  Tree& tree = context.tree;
  const Caller& caller = *request.caller;
  const Place from = SPATE_TRY(resolve_entry(tree, caller, request.at, request.path));
  const Place to = SPATE_TRY(resolve_entry(tree, caller, request.new_at, request.new_path));
  SPATE_TRY(check_shape_of_rename(tree, from, to, request.no_replace));
  Inode moved = *from.inode;
  if (to.inode && to.inode->id == moved.id) return wire::EmptyT{};

  SPATE_TRY(check_removal(caller, from.directory, moved));
  if (to.inode) {
    SPATE_TRY(remove(tree, caller, to, is_directory(moved)));
  } else {
    SPATE_TRY(check_access(caller, to.directory, may_write | may_search));
  }
  if (is_directory(moved) && moved.parent != to.directory.id) {
    SPATE_TRY(check_access(caller, moved, may_write));  // Its ".." changes.
    moved.parent = to.directory.id;
  }
  moved.ctime_ns = tree.now_ns();
  tree.remove_entry(from.directory.id, from.name, moved);
  tree.add_entry(to.directory.id, to.name, moved);
  tree.save(moved);
  return wire::EmptyT{};
}

}  // namespace spate::meta
