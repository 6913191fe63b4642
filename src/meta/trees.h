// Trees: directories that are accounted for together with all that they hold. Every inode is
// tagged with the innermost tree around it, and counts in the usage of that tree and those outside.
//
// Tags flow down lazily. What a directory holds has the directory's tag, unless the directory is
// queued for TreeWalker. Usage always follows the tags, and the truth is in the parents.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "meta/inodes.h"
#include "wire/meta_records_generated.h"

namespace spate::meta {

using Tree = wire::TreeRecordT;

// An amount or a difference. The arithmetic wraps, as that of the store's counters does.
struct Usage {
  uint64_t bytes = 0;
  uint64_t inodes = 0;

  Usage operator+(Usage other) const { return {bytes + other.bytes, inodes + other.inodes}; }
  Usage operator-() const { return {-bytes, -inodes}; }
  bool operator==(const Usage&) const = default;
};

// What the inode itself counts for.
Usage usage_of(const Inode& inode);

inline bool is_top(const Inode& inode) { return inode.tree == inode.id; }

inline bool holds(const std::vector<InodeId>& trees, InodeId tree) {
  return std::ranges::find(trees, tree) != trees.end();
}

// The trees as one transaction sees and changes them. A tree's id is that of its top directory.
// Where a call takes an inode to change, the caller saves it.
class Trees {
 public:
  explicit Trees(Inodes& inodes) : inodes_(inodes), transaction_(inodes.transaction()) {}

  Inodes& inodes() const { return inodes_; }

  // EBADMSG if it is missing.
  Result<Tree> load(InodeId tree);
  void save(InodeId tree, const Tree& record);
  // `tree` and those that it is charged to, ending with the root's.
  Result<std::vector<InodeId>> chain(InodeId tree);
  // The trees that really cover the directory, whatever the tags say so far, from the innermost.
  // In a detached directory, the root's is not among them.
  Result<std::vector<InodeId>> covering(Inode directory);
  // Whether some of what the tree holds may not bear its tag yet.
  Result<bool> is_counting(InodeId tree);

  Result<Usage> usage(InodeId tree, kv::Read read);
  // Adds to the whole chain, and conflicts with no other charge.
  Result<> charge(InodeId tree, Usage usage);
  // The sum of this transaction's charges to each tree.
  const std::map<InodeId, Usage>& charges() const { return charges_; }

  // Makes the directory the top of a tree, or an ordinary directory again.
  Result<> begin(Inode& directory);
  Result<> end(Inode& top);
  // Brings `child` into the tree of `directory`, which holds it; a top takes its own tree along.
  // Says whether the child has changed. After an error nothing has.
  Result<bool> adopt(const Inode& directory, Inode& child);
  // For an inode that is about to lose its last name.
  Result<> release(const Inode& inode);

 private:
  Result<std::optional<Tree>> find(InodeId tree);
  void add(const std::vector<InodeId>& chain, Usage usage);
  Result<> transfer(Usage usage, InodeId from, InodeId to);
  Result<> cancel_walk(const Inode& inode);
  Result<> retag(Inode& inode, InodeId tree);
  Result<> nest(InodeId tree, InodeId parent);
  Result<> mark_ended(InodeId tree);

  Inodes& inodes_;
  kv::Transaction& transaction_;
  std::map<InodeId, Tree> records_;
  std::map<InodeId, Usage> charges_;
};

}  // namespace spate::meta
