#include "fuse/retries.h"

#include <utility>

namespace spate::fuse {
namespace {

constexpr size_t max_retrying_threads = 4096;  // One that is killed never comes back.

}  // namespace

void Retries::put(pid_t thread, Retry retry) {
  if (expected_.size() == max_retrying_threads) expected_.clear();
  expected_[thread] = retry;
}

void Retries::expect(pid_t thread, InodeId inode) {
  const std::lock_guard lock(mutex_);
  put(thread, {.directory = inode, .other = inode});
}

bool Retries::take(pid_t thread, InodeId inode) {
  const std::lock_guard lock(mutex_);
  const auto retry = expected_.extract(thread);
  return retry && !retry.mapped().has_missed &&
         (retry.mapped().directory == inode || retry.mapped().other == inode);
}

bool Retries::take_link(pid_t thread, InodeId inode) {
  const std::lock_guard lock(mutex_);
  const auto retry = expected_.extract(thread);
  return retry && retry.mapped().other == inode;
}

bool Retries::try_expect_lookup(pid_t thread) {
  const std::lock_guard lock(mutex_);
  const auto retry = expected_.find(thread);
  if (retry != expected_.end() && !retry->second.has_missed) return false;
  put(thread, {});
  return true;
}

void Retries::on_lookup(pid_t thread, const wire::InodeT& found) {
  const std::lock_guard lock(mutex_);
  const auto retry = expected_.find(thread);
  if (retry == expected_.end()) return;
  if (retry->second.has_missed) {
    expected_.erase(retry);
    return;
  }
  const bool is_directory = found.kind == wire::FileKind::directory;
  retry->second.has_found_other |= !is_directory;
  InodeId& latest = is_directory ? retry->second.directory : retry->second.other;
  if (latest != InodeId::none) latest = found.id;
}

void Retries::on_failed_lookup(pid_t thread) {
  const std::lock_guard lock(mutex_);
  const auto retry = expected_.find(thread);
  if (retry == expected_.end()) return;
  if (!retry->second.has_found_other || std::exchange(retry->second.has_missed, true)) {
    expected_.erase(retry);
  }
}

}  // namespace spate::fuse
