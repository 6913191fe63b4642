// The procedures that rename and link. Where several errors apply, the order of the checks picks
// the one that Linux gives.
#include "meta/detachments.h"
#include "meta/naming.h"
#include "meta/procedures.h"
#include "meta/quotas.h"

namespace spate::meta {
namespace {

std::unexpected<Error> refuse_crossing() {
  return fail(EXDEV, "the two places are under different quotas");
}

Result<> check_shape_of_rename(Inodes& inodes, const Place& from, const Place& to,
                               const wire::RenameRequestT& request) {
  if (!from.is_entry()) return refuse(EBUSY);
  if (!to.is_entry()) return refuse(request.no_replace ? EEXIST : EBUSY);
  if (!from.inode) return refuse(ENOENT);
  if (to.inode && request.no_replace) return refuse(EEXIST);
  if (!to.inode && request.exchange) return refuse(ENOENT);
  const Inode& named_by_target = request.exchange ? *to.inode : *from.inode;
  if ((from.has_trailing_slash && !is_directory(*from.inode)) ||
      (to.has_trailing_slash && !is_directory(named_by_target))) {
    return refuse(ENOTDIR);
  }
  if (from.directory.id == to.directory.id) return {};
  if (is_directory(*from.inode) && SPATE_TRY(inodes.contains(from.inode->id, to.directory))) {
    return fail(EINVAL, "a directory cannot be moved into itself");
  }
  if (to.inode && is_directory(*to.inode) &&
      SPATE_TRY(inodes.contains(to.inode->id, from.directory))) {
    return refuse(request.exchange ? EINVAL : ENOTEMPTY);
  }
  return {};
}

Result<> check_rights_to_rename(const Caller& caller, const Place& from, const Place& to,
                                bool exchange) {
  SPATE_TRY(check_removal(caller, from.directory, *from.inode));
  if (to.inode) {
    SPATE_TRY(check_removal(caller, to.directory, *to.inode));
    if (!exchange && is_directory(*to.inode) != is_directory(*from.inode)) {
      return refuse(is_directory(*to.inode) ? EISDIR : ENOTDIR);
    }
  } else {
    SPATE_TRY(check_access(caller, to.directory, may_write | may_search));
  }
  if (from.directory.id == to.directory.id) return {};
  // Their ".." changes.
  if (is_directory(*from.inode)) SPATE_TRY(check_access(caller, *from.inode, may_write));
  if (exchange && is_directory(*to.inode)) SPATE_TRY(check_access(caller, *to.inode, may_write));
  return {};
}

// Whether all that has to be charged anew when the inode changes trees is known at once.
bool can_change_trees(const Inode& inode) {
  return is_directory(inode) ? is_top(inode) : inode.links == 1;
}

Result<> check_trees_of_rename(Trees& trees, const Place& from, const Place& to, bool exchange) {
  if (from.directory.id == to.directory.id) return {};
  if (can_change_trees(*from.inode) && (!exchange || can_change_trees(*to.inode))) return {};
  const std::vector<InodeId> left = SPATE_TRY(trees.covering(from.directory));
  if (left != SPATE_TRY(trees.covering(to.directory))) return refuse_crossing();
  return {};
}

// For a file of which no directory is known. Its tag is all there is to go by, and that may be an
// outer tree's while the inner one is counting.
Result<> check_tag_fits(Trees& trees, const Inode& file, const std::vector<InodeId>& covering) {
  for (const InodeId tree : SPATE_TRY(trees.chain(file.tree))) {
    if (SPATE_TRY(trees.load(tree)).ended) continue;
    if (tree == covering.front()) return {};
    if (holds(covering, tree) && SPATE_TRY(trees.is_counting(covering.front()))) return {};
    break;
  }
  return refuse_crossing();
}

Result<> check_trees_of_link(Trees& trees, const Place& from, const Inode& file, const Inode& to) {
  const InodeId origin = from.is_entry() ? from.directory.id : file.parent;
  if (origin == to.id) return {};
  const std::vector<InodeId> entered = SPATE_TRY(trees.covering(to));
  if (origin != InodeId::none) {
    const auto left = SPATE_TRY(trees.covering(SPATE_TRY(trees.inodes().load(origin))));
    if (left == entered) return {};
    if (holds(left, InodeId::root)) return refuse_crossing();
    // That name is detached. The caller may have come by another, though.
    if (from.is_entry() || file.links == 1) return refuse_detached();
  }
  return check_tag_fits(trees, file, entered);
}

}  // namespace

Result<wire::EmptyT> run(Context& context, const wire::RenameRequestT& request) {
  Inodes& inodes = context.inodes;
  Trees& trees = context.trees;
  const Caller& caller = *request.caller;
  if (request.exchange && request.no_replace) return refuse(EINVAL);
  Place from = SPATE_TRY(resolve(inodes, caller, request.at, request.path, Follow::never));
  Place to = SPATE_TRY(resolve(inodes, caller, request.new_at, request.new_path, Follow::never));
  SPATE_TRY(check_shape_of_rename(inodes, from, to, request));
  if (to.inode && to.inode->id == from.inode->id) return wire::EmptyT{};
  SPATE_TRY(check_attached(inodes, from.directory));
  if (to.directory.id != from.directory.id) SPATE_TRY(check_attached(inodes, to.directory));
  SPATE_TRY(check_rights_to_rename(caller, from, to, request.exchange));
  SPATE_TRY(check_trees_of_rename(trees, from, to, request.exchange));

  SPATE_TRY(inodes.remove_entry(from.directory, from.name, *from.inode));
  if (request.exchange) {
    SPATE_TRY(inodes.remove_entry(to.directory, to.name, *to.inode));
    SPATE_TRY(add_name(trees, from.directory, from.name, *to.inode));
  } else if (to.inode) {
    if (is_directory(*to.inode) && !SPATE_TRY(inodes.is_empty(to.inode->id))) {
      return refuse(ENOTEMPTY);
    }
    SPATE_TRY(drop_name(trees, to.directory, to.name, *to.inode));
  }
  SPATE_TRY(add_name(trees, to.directory, to.name, *from.inode));
  SPATE_TRY(check_quotas_of_move(trees, from.directory, to.directory));
  return wire::EmptyT{};
}

Result<wire::InodeReplyT> run(Context& context, const wire::LinkRequestT& request) {
  Inodes& inodes = context.inodes;
  const Caller& caller = *request.caller;
  const Place from =
      SPATE_TRY(resolve(inodes, caller, request.at, request.path, Follow::before_slash));
  Inode inode = SPATE_TRY(existing(from));
  const Place to =
      SPATE_TRY(resolve(inodes, caller, request.new_at, request.new_path, Follow::never));
  if (to.inode) return refuse(EEXIST);
  if (to.has_trailing_slash) return refuse(ENOENT);
  SPATE_TRY(check_attached(inodes, to.directory));
  SPATE_TRY(check_link(caller, inode));
  SPATE_TRY(check_access(caller, to.directory, may_write | may_search));
  if (is_directory(inode)) return refuse(EPERM);
  if (inode.links == 0) return refuse(ENOENT);
  if (inode.links >= wire::max_links) return refuse(EMLINK);
  SPATE_TRY(check_trees_of_link(context.trees, from, inode, to.directory));

  ++inode.links;
  SPATE_TRY(add_name(context.trees, to.directory, to.name, inode));
  return reply_with(std::move(inode));
}

}  // namespace spate::meta
