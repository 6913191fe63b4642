#include "meta/scope.h"

#include <algorithm>

#include "meta/attributes.h"
#include "meta/cutter.h"

namespace spate::meta {
namespace {

Result<> confine_to(Inodes& inodes, InodeId top) {
  std::vector<InodeId> way;
  if (top != InodeId::root) {
    if (std::optional<Inode> directory = SPATE_TRY(inodes.find(top))) {
      SPATE_TRY(
          inodes.climb(*std::move(directory), [&](const Inode& at) { way.push_back(at.id); }));
    }
    if (!holds(way, InodeId::root)) {
      return fail(EACCES, "the directory that the token covers has been removed");
    }
  }
  inodes.confine(std::move(way));
  return {};
}

// What is out of reach looks like what does not exist. A kernel then looks the name up again.
Result<Inode> reach(Inodes& inodes, const Caller& caller, InodeId id) {
  Inode inode = SPATE_TRY(inodes.load(id));
  if (std::ranges::count(caller.passes, id, &wire::Pass::inode) > 0) return inode;
  bool is_covered = id == caller.top || inodes.is_above_scope(id);
  bool is_open = true;
  bool is_attached = false;
  SPATE_TRY(inodes.climb(inode, [&](const Inode& at) {
    is_covered |= at.id == caller.top;
    is_open &= at.id == id || wire::has_access(caller, at, may_search);
    is_attached = at.id == InodeId::root;
  }));
  if (!is_covered || !is_open || !is_attached) return refuse_missing(id);
  return inode;
}

// An owner could change the mode anyway.
bool may_open(const Caller& caller, const Inode& file, wire::Right right) {
  const auto allows = [&](uint32_t wanted) { return wire::has_access(caller, file, wanted); };
  return caller.uid == file.uid || (right != wire::Right::write && allows(may_read)) ||
         (right != wire::Right::read && allows(may_write));
}

// A kernel takes a file's privileges away at the first write. Nothing makes a token holder do so.
Result<> check_gains_nothing(Inodes& inodes, const Caller& caller, const Inode& file) {
  if (wire::is_privileged(caller)) return {};
  if (gives_more_than(caller, file) || SPATE_TRY(has_capabilities(inodes, file))) {
    return fail(EPERM,
                "a token cannot write to a file whose set-id bits or capabilities give more "
                "than its user has");
  }
  return {};
}

}  // namespace

bool has_pass(const Caller& caller, InodeId inode, wire::Right right) {
  return std::ranges::any_of(caller.passes, [&](const wire::Pass& pass) {
    return pass.inode() == inode && pass.right() == right;
  });
}

Result<> enter_scope(Inodes& inodes, const Caller& caller, InodeId at, std::string_view path) {
  SPATE_TRY(confine_to(inodes, caller.top));
  if (at != InodeId::root && !path.starts_with('/')) SPATE_TRY(reach(inodes, caller, at));
  return {};
}

Result<> check_open(Inodes& inodes, const Caller& caller, InodeId file, wire::Right right) {
  using enum wire::Right;
  if ((right != write && has_pass(caller, file, read)) ||
      (right != read && has_pass(caller, file, write))) {
    return {};
  }
  SPATE_TRY(confine_to(inodes, caller.top));
  const Inode inode = SPATE_TRY(meta::reach(inodes, caller, file));
  if (inodes.is_above_scope(file) || !may_open(caller, inode, right)) return refuse(EACCES);
  return {};
}

Result<> limit_grant(Context& context, const Caller& caller, const Inode& file, wire::GrantT& grant,
                     bool may_read_it) {
  if (grant.write_reach > 0) {
    SPATE_TRY(check_gains_nothing(context.inodes, caller, file));
    grant.write_chains = SPATE_TRY(reached_chains(file, *context.routing()));
  }
  grant.write_only = !may_read_it && !has_pass(caller, file.id, wire::Right::read) &&
                     !may_open(caller, file, wire::Right::read);
  return {};
}

}  // namespace spate::meta
