#include "meta/trees.h"

#include <algorithm>

#include "meta/keys.h"
#include "meta/records.h"

namespace spate::meta {
namespace {

// With walks under way in more trees than this, every tree is said to be counting.
constexpr int max_walked_trees_examined = 256;

// For a directory that was once inside a tree, still bears its tag, and is now to hold its top.
std::unexpected<Error> wait_for_walk() {
  return fail(postponed, "the directories around it are still being counted");
}

}  // namespace

Usage usage_of(const Inode& inode) {
  if (inode.links == 0) return {};
  return {.bytes = is_file(inode) ? inode.length : 0, .inodes = 1};
}

Result<std::optional<Tree>> Trees::find(InodeId tree) {
  if (const auto known = records_.find(tree); known != records_.end()) return known->second;
  auto record = SPATE_TRY(read_record<Tree>(transaction_, keys::tree(tree), "a tree's record"));
  if (record) records_[tree] = *record;
  return record;
}

Result<Tree> Trees::load(InodeId tree) {
  const std::optional<Tree> record = SPATE_TRY(find(tree));
  if (!record) return fail(EBADMSG, "tree {} has no record", raw(tree));
  return *record;
}

void Trees::save(InodeId tree, const Tree& record) {
  records_[tree] = record;
  transaction_.set(keys::tree(tree), wire::encode_record(record));
}

Result<std::vector<InodeId>> Trees::chain(InodeId tree) {
  std::vector<InodeId> trees{tree};
  while (trees.back() != InodeId::root) {
    const InodeId parent = SPATE_TRY(load(trees.back())).parent;
    if (holds(trees, parent)) return fail(EBADMSG, "tree {} lies inside itself", raw(parent));
    trees.push_back(parent);
  }
  return trees;
}

Result<std::vector<InodeId>> Trees::covering(Inode directory) {
  std::vector<InodeId> trees;
  SPATE_TRY(inodes_.climb(std::move(directory), [&](const Inode& ancestor) {
    if (is_top(ancestor)) trees.push_back(ancestor.id);
  }));
  return trees;
}

Result<bool> Trees::is_counting(InodeId tree) {
  if (tree == InodeId::root) return false;
  kv::KeyRange rest = keys::walks();
  for (int examined = 0; examined < max_walked_trees_examined; ++examined) {
    const auto next = SPATE_TRY(transaction_.get_range(rest, 1, kv::Read::snapshot));
    if (next.empty()) return false;
    const InodeId walked = keys::top_in(next.front().key);
    if (holds(SPATE_TRY(chain(walked)), tree)) return true;
    rest.begin = keys::walks(walked).end;
  }
  return true;
}

Result<Usage> Trees::usage(InodeId tree, kv::Read read) {
  const uint64_t bytes = SPATE_TRY(read_counter(transaction_, keys::tree_bytes(tree), read));
  return Usage{bytes, SPATE_TRY(read_counter(transaction_, keys::tree_inodes(tree), read))};
}

void Trees::add(const std::vector<InodeId>& chain, Usage usage) {
  for (const InodeId tree : chain) {
    charges_[tree] = charges_[tree] + usage;
    const auto bytes = static_cast<int64_t>(usage.bytes);
    const auto inodes = static_cast<int64_t>(usage.inodes);
    if (bytes != 0) transaction_.add(keys::tree_bytes(tree), bytes);
    if (inodes != 0) transaction_.add(keys::tree_inodes(tree), inodes);
  }
}

Result<> Trees::charge(InodeId tree, Usage usage) {
  if (usage != Usage{}) add(SPATE_TRY(chain(tree)), usage);
  return {};
}

Result<> Trees::transfer(Usage usage, InodeId from, InodeId to) {
  if (usage == Usage{}) return {};
  std::vector<InodeId> left = SPATE_TRY(chain(from));
  std::vector<InodeId> entered = SPATE_TRY(chain(to));
  while (!left.empty() && !entered.empty() && left.back() == entered.back()) {
    left.pop_back();
    entered.pop_back();
  }
  add(left, -usage);
  add(entered, usage);
  return {};
}

// Clearing blindly would fill the queue with tombstones. A snapshot will do, since a walk is queued
// only together with a change to the directory's inode.
Result<> Trees::cancel_walk(const Inode& inode) {
  if (!is_directory(inode)) return {};
  const std::string key = keys::walk(inode.tree, inode.id);
  if (SPATE_TRY(transaction_.get(key, kv::Read::snapshot))) transaction_.clear(key);
  return {};
}

// Saving a retagged directory conflicts with whatever is being put into it. So an entry either is
// there for the walk to find, or comes later and takes the new tag itself.
Result<> Trees::retag(Inode& inode, InodeId tree) {
  // Only emptiness needs a read that conflicts, which a busy directory would always lose.
  const bool has_entries =
      is_directory(inode) && (!SPATE_TRY(inodes_.entries(inode.id, "", 1)).empty() ||
                              !SPATE_TRY(inodes_.is_empty(inode.id)));
  SPATE_TRY(transfer(usage_of(inode), inode.tree, tree));
  SPATE_TRY(cancel_walk(inode));
  if (has_entries) {
    transaction_.set(keys::walk(tree, inode.id), wire::encode_record(wire::DirectoryCursorT{}));
  }
  inode.tree = tree;
  return {};
}

Result<> Trees::nest(InodeId tree, InodeId parent) {
  Tree record = SPATE_TRY(load(tree));
  if (record.parent == parent) return {};
  if (holds(SPATE_TRY(chain(parent)), tree)) return wait_for_walk();
  SPATE_TRY(transfer(SPATE_TRY(usage(tree, kv::Read::serializable)), record.parent, parent));
  record.parent = parent;
  save(tree, record);
  return {};
}

Result<> Trees::begin(Inode& directory) {
  const InodeId parent = SPATE_TRY(inodes_.load(directory.parent)).tree;
  // The record of an earlier tree may still be there, with inodes that bear its tag.
  if (SPATE_TRY(find(directory.id))) {
    SPATE_TRY(nest(directory.id, parent));
    transaction_.clear(keys::ended_tree(directory.id));
  }
  save(directory.id, {.parent = parent});
  return retag(directory, directory.id);
}

Result<> Trees::mark_ended(InodeId tree) {
  save(tree, {.parent = SPATE_TRY(load(tree)).parent, .ended = true});
  transaction_.set(keys::ended_tree(tree), "");
  return {};
}

Result<> Trees::end(Inode& top) {
  const InodeId around = SPATE_TRY(inodes_.load(top.parent)).tree;
  SPATE_TRY(nest(top.id, around));
  SPATE_TRY(mark_ended(top.id));
  return retag(top, around);
}

Result<bool> Trees::adopt(const Inode& directory, Inode& child) {
  bool has_changed = false;
  if (is_top(child)) {
    SPATE_TRY(nest(child.id, directory.tree));
  } else if (child.tree != directory.tree) {
    if (directory.tree == child.id) return wait_for_walk();
    SPATE_TRY(retag(child, directory.tree));
    has_changed = true;
  }
  return std::exchange(child.parent, directory.id) != directory.id || has_changed;
}

Result<> Trees::release(const Inode& inode) {
  SPATE_TRY(charge(inode.tree, -usage_of(inode)));
  SPATE_TRY(cancel_walk(inode));
  if (is_top(inode)) return mark_ended(inode.id);
  return {};
}

}  // namespace spate::meta
