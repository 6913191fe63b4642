#include "meta/tree_audit.h"

#include "base/random.h"
#include "meta/keys.h"
#include "meta/record_audit.h"
#include "meta/records.h"

namespace spate::meta {

template <class T>
Result<std::optional<T>> TreeAudit::unless_damaged(InodeId subject, Result<T> read) {
  if (read) return std::optional<T>(*std::move(read));
  if (!is_damage(read.error())) return fail(read.error());
  report_(subject, read.error().message);
  return std::nullopt;
}

Result<> TreeAudit::check_inode(const Inode& inode, uint64_t stamp) {
  if (inode.links == 0) return {};
  const auto chain = SPATE_TRY(unless_damaged(inode.id, trees_.chain(inode.tree)));
  if (!chain) return {};
  for (const InodeId tree : *chain) {
    TreeSums& sums = sums_[tree];
    sums.found = sums.found + usage_of(inode);
    sums.stamp += mix64(stamp + mix64(raw(inode.id)) + inode.length);
  }
  if (!is_top(inode)) return {};
  const auto tree = SPATE_TRY(unless_damaged(inode.id, trees_.load(inode.id)));
  if (tree && tree->ended) report_(inode.id, "it is the top of a tree that has ended");
  return {};
}

Result<> TreeAudit::check_entry(const Inode& directory, std::string_view name, const Inode& child) {
  // A file with names in several trees is in that of its parent.
  if (child.parent != directory.id) return {};
  InodeId tree = child.tree;
  if (is_top(child)) {
    const Result<Tree> own = trees_.load(child.id);
    if (!own) return is_damage(own.error()) ? Result<>() : fail(own.error());
    tree = own->parent;
  }
  if (tree == directory.tree) return {};
  const auto cursor = SPATE_TRY(unless_damaged(
      directory.id,
      read_record<wire::DirectoryCursorT>(
          inodes_.transaction(), keys::walk(directory.tree, directory.id), "a walk's cursor")));
  if (cursor && (!*cursor || name <= (*cursor)->after)) {
    report_(child.id, fmt::format("it is in tree {}, but its directory is in tree {}", raw(tree),
                                  raw(directory.tree)));
  }
  return {};
}

Result<> TreeAudit::check_tree(InodeId id) {
  const auto tree = SPATE_TRY(unless_damaged(id, trees_.load(id)));
  const auto usage = SPATE_TRY(unless_damaged(id, trees_.usage(id, kv::Read::snapshot)));
  if (usage) sums_[id].counted = *usage;
  if (!tree) return {};
  kv::Transaction& transaction = inodes_.transaction();
  if (tree->ended) {
    if (!SPATE_TRY(transaction.get(keys::ended_tree(id), kv::Read::snapshot))) {
      report_(id, "its tree has ended, but is not queued to be dropped");
    }
    return {};
  }
  const auto [top, damage] = SPATE_TRY(read_inode_at(transaction, keys::place_of(id)));
  if (damage.empty() && (!top || !is_directory(*top) || !is_top(*top))) {
    report_(id, "a tree has it as its top, which it is not");
  }
  return {};
}

Result<> TreeAudit::check_counter(const kv::KeyValue& record) {
  const InodeId id = keys::top_in(record.key);
  if (!SPATE_TRY(inodes_.transaction().get(keys::tree(id), kv::Read::snapshot))) {
    report_(id, "usage is counted for it, but it has no tree");
  }
  return {};
}

Result<> TreeAudit::check_ended(InodeId id) {
  const auto tree = SPATE_TRY(unless_damaged(id, trees_.load(id)));
  if (tree && !tree->ended) report_(id, "its tree is queued to be dropped, but has not ended");
  return {};
}

Result<> TreeAudit::check_walk(const kv::KeyValue& record) {
  const InodeId id = keys::inode_in(record.key);
  SPATE_TRY(unless_damaged(
      id, wire::decode_record<wire::DirectoryCursorT>(record.value, "a walk's cursor")));
  const auto [directory, damage] =
      SPATE_TRY(read_inode_at(inodes_.transaction(), keys::place_of(id)));
  const InodeId tree = keys::top_in(record.key);
  if (damage.empty() && (!directory || !is_directory(*directory) || directory->tree != tree)) {
    report_(id, fmt::format("it is queued for a walk, but is no directory of tree {}", raw(tree)));
  }
  return {};
}

std::vector<wire::TreeTally> TreeAudit::tallies() const {
  std::vector<wire::TreeTally> tallies;
  tallies.reserve(sums_.size());
  for (const auto& [tree, sums] : sums_) {
    tallies.emplace_back(tree, sums.counted.bytes, sums.counted.inodes, sums.found.bytes,
                         sums.found.inodes, sums.stamp);
  }
  return tallies;
}

}  // namespace spate::meta
