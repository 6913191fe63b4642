// The files that a client has open, by inode. Thread-safe.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "base/result.h"
#include "client/room.h"
#include "wire/meta.h"

namespace spate::client {

class File;

class FileTable {
 public:
  // Null if the inode is not open.
  std::shared_ptr<File> find(InodeId inode) const;
  // EMFILE past wire::max_open_files.
  Result<std::shared_ptr<File>> find_or_add(InodeId inode,
                                            const std::function<std::shared_ptr<File>()>& make);
  // For File's destructor.
  void forget(InodeId inode);

  std::vector<uint64_t> inodes() const;
  // Changes whenever inodes() does.
  uint64_t version() const;

  QuotaTrees& quota_trees() { return quota_trees_; }

 private:
  QuotaTrees quota_trees_;
  mutable std::mutex mutex_;
  std::unordered_map<InodeId, std::weak_ptr<File>> files_;
  uint64_t version_ = 0;
};

}  // namespace spate::client
