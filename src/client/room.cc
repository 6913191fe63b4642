#include "client/room.h"

namespace spate::client {

void Room::share_growth() {
  uint64_t& total = (*tree_)->second.growth_bytes;
  total -= std::exchange(shared_growth_, reach() - length_);
  total += shared_growth_;
}

void Room::leave_tree() {
  if (!tree_) return;
  const std::lock_guard lock(trees_.mutex_);
  QuotaTrees::Tree& tree = (*tree_)->second;
  tree.growth_bytes -= std::exchange(shared_growth_, 0);
  if (--tree.files == 0) trees_.trees_.erase(*tree_);
  tree_.reset();
}

void Room::track(uint64_t length, uint64_t written_end) {
  const uint64_t grown_bytes = length - std::min(length, length_);
  length_ = length;
  written_end_ = written_end;
  if (!tree_) return;
  const std::lock_guard lock(trees_.mutex_);
  // The room may allow for this already. Too little only makes a writer ask again.
  uint64_t& room_bytes = (*tree_)->second.room_bytes;
  room_bytes -= std::min(room_bytes, grown_bytes);
  share_growth();
}

void Room::hear(InodeId tree, std::optional<uint64_t> room_bytes, TimePoint now) {
  if (!room_bytes || (tree_ && (*tree_)->first != tree)) leave_tree();
  if (!room_bytes) return;
  const std::lock_guard lock(trees_.mutex_);
  if (!tree_) {
    tree_ = trees_.trees_.try_emplace(tree).first;
    ++(*tree_)->second.files;
  }
  (*tree_)->second.room_bytes = *room_bytes;
  (*tree_)->second.heard_at = now;
  share_growth();
}

Room::Verdict Room::claim(uint64_t end, TimePoint trusted_from) {
  std::unique_lock lock(trees_.mutex_, std::defer_lock);
  if (tree_ && end > reach()) {
    lock.lock();
    const QuotaTrees::Tree& tree = (*tree_)->second;
    if (tree.heard_at < trusted_from) return Verdict::unsure;
    const uint64_t free_bytes = tree.room_bytes - std::min(tree.room_bytes, tree.growth_bytes);
    if (end - reach() > free_bytes) return Verdict::too_large;
  }
  ++claims_;
  claimed_end_ = std::max(claimed_end_, end);
  if (lock) share_growth();
  return Verdict::fits;
}

void Room::release() {
  if (--claims_ > 0) return;
  claimed_end_ = 0;
  track(length_, written_end_);
}

}  // namespace spate::client
