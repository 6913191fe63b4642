// How a Store removes entries in the background, and gives way to files.
#include <algorithm>
#include <cerrno>

#include "kvcache/node/store.h"

namespace spate::kvcache {
namespace {

constexpr Duration collection_interval = 200ms;
// The disk's thread serves requests between batches. One takes about a millisecond.
constexpr size_t batch_entries = 512;
constexpr size_t max_index_backlog = 64 * 1024;
// The caches leave this much of the host's space free, and a twentieth of the rest, so that files
// seldom wait for them. They also leave what the chunk store keeps for its index to grow in.
constexpr uint64_t host_margin_bytes = 256 * mib;
constexpr uint64_t host_margin_divisor = 20;
constexpr uint64_t chunk_index_divisor = 256;

}  // namespace

uint64_t Store::allowance_bytes() const {
  uint64_t bytes = room_.held_bytes() + disk_.room_bytes();
  const uint64_t file_bytes = options_.file_bytes();
  bytes -= std::min(bytes, host_margin_bytes + file_bytes / chunk_index_divisor + claimed_bytes_);
  bytes -= bytes / host_margin_divisor;
  if (options_.capacity_bytes == 0) return bytes;
  return std::min(bytes, options_.capacity_bytes - std::min(options_.capacity_bytes, file_bytes));
}

void Store::make_way(uint64_t bytes, Task done) {
  claimed_bytes_ += bytes;
  claimants_.push_back(std::move(done));
  collect();
}

void Store::tick() {
  uploads_.expire();
  collect();
  scheduler_.post_after(collection_interval, [this] { tick(); });
}

void Store::collect_soon() {
  if (std::exchange(is_collection_due_, true)) return;
  scheduler_.post([this] {
    is_collection_due_ = false;
    collect();
  });
}

size_t Store::collect_from(Shelf& shelf, size_t budget) {
  size_t removed = 0;
  for (; removed < budget && shelf.size() > 0; ++removed) {
    if (shelf.is_dropped || fault()) {
      inventory_.remove(shelf, shelf.oldest()->key, Count::displaced);
    } else if (inventory_.has_expired(shelf, *shelf.oldest())) {
      inventory_.remove(shelf, shelf.oldest()->key, Count::expirations);
    } else if (shelf.size() > 1 && shelf.used_bytes() > shelf.share_bytes) {
      inventory_.remove(shelf, shelf.least_used()->key, Count::evictions);
    } else {
      break;
    }
  }
  return removed;
}

void Store::collect() {
  // Not in the middle of a resize, when the host's figure and ours disagree.
  if (!room_.is_resizing()) room_.set_limit(allowance_bytes());

  // Files do not wait for the index. Everything else does.
  size_t budget = batch_entries;
  while (budget > 0 && room_.is_crowded() && inventory_.size() > 0) {
    // By recency alone, nearly every small entry might go before one whole zone was free.
    if (room_.is_only_scattered()) {
      budget -= std::min(budget, inventory_.displace_zone());
    } else if (inventory_.displace()) {
      --budget;
    }
  }
  if (room_.is_crowded() && inventory_.size() == 0) {
    uploads_.cancel({ENOSPC, "the disk's files need the room"});
  }
  if (index_.backlog() < max_index_backlog) {
    for (auto& [id, shelf] : inventory_.shelves()) budget -= collect_from(shelf, budget);
    budget -= sweep_.advance(budget);
  }
  std::erase_if(inventory_.shelves(), [this](const auto& each) {
    const bool is_gone = each.second.is_dropped && each.second.size() == 0;
    if (is_gone) of_dropped_caches_.add(each.second.tally.to_message());
    return is_gone;
  });
  if (index_.backlog() > 0) index_.commit([](const Result<>&) {});

  const bool was_measured = !room_.is_resizing();
  room_.give_back();
  const bool can_do_no_more = !room_.is_resizing() && inventory_.size() == 0;
  if ((was_measured && !room_.is_over_limit()) || can_do_no_more) {
    claimed_bytes_ = 0;
    for (Task& claimant : std::exchange(claimants_, {})) claimant();
  }
  uploads_.place_waiting();
  if (budget == 0) collect_soon();
}

}  // namespace spate::kvcache
