#include "fuse/retries.h"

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
  return retry && (retry.mapped().directory == inode || retry.mapped().other == inode);
}

bool Retries::try_expect_lookup(pid_t thread) {
  const std::lock_guard lock(mutex_);
  if (expected_.contains(thread)) return false;
  put(thread, {});
  return true;
}

void Retries::on_lookup(pid_t thread, const wire::InodeT& found) {
  const std::lock_guard lock(mutex_);
  const auto retry = expected_.find(thread);
  if (retry == expected_.end()) return;
  InodeId& latest =
      found.kind == wire::FileKind::directory ? retry->second.directory : retry->second.other;
  if (latest != InodeId::none) latest = found.id;
}

void Retries::on_failed_lookup(pid_t thread) {
  const std::lock_guard lock(mutex_);
  expected_.erase(thread);
}

}  // namespace spate::fuse
