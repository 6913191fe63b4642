#include "meta/quotas.h"

#include <algorithm>

#include "meta/detachments.h"
#include "meta/procedures.h"

namespace spate::meta {
namespace {

struct Excess {
  InodeId tree;
  uint64_t limit;
  std::string_view unit;
};

Result<std::vector<Excess>> find_excesses(Trees& trees) {
  std::vector<Excess> excesses;
  for (const auto& [id, charge] : trees.charges()) {
    const Tree tree = SPATE_TRY(trees.load(id));
    const bool limits_bytes = tree.max_bytes != 0 && static_cast<int64_t>(charge.bytes) > 0;
    const bool limits_inodes = tree.max_inodes != 0 && static_cast<int64_t>(charge.inodes) > 0;
    if (!limits_bytes && !limits_inodes) continue;
    const Usage usage = SPATE_TRY(trees.usage(id, kv::Read::snapshot));
    if (limits_bytes && usage.bytes > tree.max_bytes) {
      excesses.push_back({id, tree.max_bytes, "bytes"});
    } else if (limits_inodes && usage.inodes > tree.max_inodes) {
      excesses.push_back({id, tree.max_inodes, "inodes"});
    }
  }
  return excesses;
}

Result<> check_no_excess(const std::vector<Excess>& excesses) {
  if (excesses.empty()) return {};
  return fail(EDQUOT, "the quota of {} {} would be exceeded", excesses.front().limit,
              excesses.front().unit);
}

Result<std::vector<InodeId>> covering_from_root(Trees& trees, Inode directory) {
  std::vector<InodeId> covering = SPATE_TRY(trees.covering(std::move(directory)));
  if (!holds(covering, InodeId::root)) return refuse_detached();
  return covering;
}

// A file that is given by its inode may not know any directory of its own.
Result<std::vector<InodeId>> trees_around(Trees& trees, const Place& place, const Inode& inode) {
  if (is_directory(inode)) return covering_from_root(trees, inode);
  if (place.is_entry()) return covering_from_root(trees, place.directory);
  if (inode.parent != InodeId::none) {
    return covering_from_root(trees, SPATE_TRY(trees.inodes().load(inode.parent)));
  }
  std::vector<InodeId> live;
  for (const InodeId tree : SPATE_TRY(trees.chain(inode.links == 0 ? InodeId::root : inode.tree))) {
    if (!SPATE_TRY(trees.load(tree)).ended) live.push_back(tree);
  }
  return live;
}

}  // namespace

Result<> check_quotas(Trees& trees) { return check_no_excess(SPATE_TRY(find_excesses(trees))); }

Result<> check_quotas_of_move(Trees& trees, const Inode& from, const Inode& to) {
  std::vector<Excess> excesses = SPATE_TRY(find_excesses(trees));
  if (excesses.empty()) return {};
  const std::vector<InodeId> left = SPATE_TRY(trees.covering(from));
  const std::vector<InodeId> entered = SPATE_TRY(trees.covering(to));
  std::erase_if(excesses, [&](const Excess& excess) {
    return holds(left, excess.tree) == holds(entered, excess.tree);
  });
  return check_no_excess(excesses);
}

Result<std::optional<uint64_t>> room_bytes(Trees& trees, const Inode& file) {
  std::optional<uint64_t> room;
  if (file.links == 0) return room;
  for (const InodeId tree : SPATE_TRY(trees.chain(file.tree))) {
    const uint64_t max_bytes = SPATE_TRY(trees.load(tree)).max_bytes;
    if (max_bytes == 0) continue;
    const uint64_t used = SPATE_TRY(trees.usage(tree, kv::Read::snapshot)).bytes;
    room = std::min(room.value_or(UINT64_MAX), max_bytes - std::min(used, max_bytes));
  }
  return room;
}

Result<wire::EmptyT> run(Context& context, const wire::SetQuotaRequestT& request) {
  Inodes& inodes = context.inodes;
  Trees& trees = context.trees;
  const Caller caller = unchecked(*request.caller);
  Inode directory =
      SPATE_TRY(resolve_existing(inodes, caller, request.at, request.path, /*follow=*/true));
  if (!is_directory(directory)) return refuse(ENOTDIR);
  if (!acts_as_owner(caller, SPATE_TRY(inodes.load(InodeId::root)))) {
    return fail(EPERM, "only root or the owner of the root directory may set quotas");
  }
  const size_t trees_outside = SPATE_TRY(covering_from_root(trees, directory)).size();

  const Tree old = is_top(directory) ? SPATE_TRY(trees.load(directory.id)) : Tree{};
  const uint64_t max_bytes = request.max_bytes.value_or(old.max_bytes);
  const uint64_t max_inodes = request.max_inodes.value_or(old.max_inodes);
  const bool lifts_all =
      (request.max_bytes || request.max_inodes) && max_bytes == 0 && max_inodes == 0;
  if (lifts_all && directory.id != InodeId::root) {
    if (!is_top(directory)) return wire::EmptyT{};
    SPATE_TRY(trees.end(directory));
    inodes.save_bookkeeping(directory);
    return wire::EmptyT{};
  }
  if (!is_top(directory)) {
    if (trees_outside > wire::max_nested_quotas) {
      return fail(EINVAL, "it is already inside {} quotas", wire::max_nested_quotas);
    }
    SPATE_TRY(trees.begin(directory));
    inodes.save_bookkeeping(directory);
  }
  Tree tree = SPATE_TRY(trees.load(directory.id));
  tree.max_bytes = max_bytes;
  tree.max_inodes = max_inodes;
  trees.save(directory.id, tree);
  return wire::EmptyT{};
}

Result<wire::UsageReplyT> run(Context& context, const wire::UsageRequestT& request) {
  Trees& trees = context.trees;
  const Place place =
      SPATE_TRY(resolve(context.inodes, *request.caller, request.at, request.path, Follow::always));
  const Inode inode = SPATE_TRY(existing(place));
  wire::UsageReplyT reply;
  for (const InodeId id : SPATE_TRY(trees_around(trees, place, inode))) {
    const Tree tree = SPATE_TRY(trees.load(id));
    const Usage usage = SPATE_TRY(trees.usage(id, kv::Read::snapshot));
    wire::TreeUsageT& figures = *reply.trees.emplace_back(std::make_unique<wire::TreeUsageT>());
    figures.top = id;
    figures.path = SPATE_TRY(path_to(context.inodes, id));
    figures.bytes = usage.bytes;
    figures.inodes = usage.inodes;
    figures.max_bytes = tree.max_bytes;
    figures.max_inodes = tree.max_inodes;
    figures.counting = SPATE_TRY(trees.is_counting(id));
  }
  return reply;
}

}  // namespace spate::meta
