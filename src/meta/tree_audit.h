// The part of RecordAudit that concerns trees: their records, the tags, and the walks.
#pragma once

#include <functional>
#include <map>

#include "meta/trees.h"
#include "wire/meta_audit.h"

namespace spate::meta {

// As in wire::TreeTally.
struct TreeSums {
  Usage counted;
  Usage found;
  uint64_t stamp = 0;

  bool operator==(const TreeSums&) const = default;
};

// Its calls report what is wrong, and fail only if the store does.
class TreeAudit {
 public:
  using Report = std::function<void(InodeId inode, std::string text)>;

  TreeAudit(kv::Transaction& transaction, Report report)
      : inodes_(transaction, WallTime{}), report_(std::move(report)) {}

  // `stamp` is that of the inode's claim.
  Result<> check_inode(const Inode& inode, uint64_t stamp);
  Result<> check_entry(const Inode& directory, std::string_view name, const Inode& child);
  Result<> check_tree(InodeId id);
  Result<> check_counter(const kv::KeyValue& record);
  Result<> check_ended(InodeId id);
  Result<> check_walk(const kv::KeyValue& record);

  // What the records that were checked add to each tree's sums.
  std::vector<wire::TreeTally> tallies() const;

 private:
  // Reports damage as a flaw of `subject`, and gives nothing then.
  template <class T>
  Result<std::optional<T>> unless_damaged(InodeId subject, Result<T> read);

  Inodes inodes_;
  Trees trees_{inodes_};
  const Report report_;
  std::map<InodeId, TreeSums> sums_;
};

}  // namespace spate::meta
