#include "client/file_table.h"

#include <cerrno>

namespace spate::client {

std::shared_ptr<File> FileTable::find(InodeId inode) const {
  const std::lock_guard lock(mutex_);
  const auto found = files_.find(inode);
  return found == files_.end() ? nullptr : found->second.lock();
}

Result<std::shared_ptr<File>> FileTable::find_or_add(
    InodeId inode, const std::function<std::shared_ptr<File>()>& make) {
  const std::lock_guard lock(mutex_);
  if (files_.size() >= wire::max_open_files && !files_.contains(inode)) {
    return fail(EMFILE, "a client may have {} files open", wire::max_open_files);
  }
  std::weak_ptr<File>& entry = files_[inode];
  std::shared_ptr<File> file = entry.lock();
  if (!file) {
    entry = file = make();
    ++version_;
  }
  return file;
}

void FileTable::forget(InodeId inode) {
  const std::lock_guard lock(mutex_);
  // The inode may have been opened again since the last owner let go.
  const auto found = files_.find(inode);
  if (found == files_.end() || !found->second.expired()) return;
  files_.erase(found);
  ++version_;
}

std::vector<uint64_t> FileTable::inodes() const {
  const std::lock_guard lock(mutex_);
  std::vector<uint64_t> inodes;
  inodes.reserve(files_.size());
  for (const auto& [inode, file] : files_) inodes.push_back(raw(inode));
  return inodes;
}

uint64_t FileTable::version() const {
  const std::lock_guard lock(mutex_);
  return version_;
}

}  // namespace spate::client
