// The blocks of one disk's cache. It takes space from the host as values need it, up to a limit
// that may fall at any time, and gives back whole zones that are free. It belongs to one Scheduler.
#pragma once

#include "io/clock.h"
#include "io/disk.h"
#include "kvcache/node/extents.h"

namespace spate::kvcache {

class Room {
 public:
  // `on_resized` runs, as a task of its own, whenever is_resizing() has turned false.
  Room(io::Scheduler& scheduler, io::Disk& disk, std::function<void()> on_resized);

  // Loading. A claim fails if the blocks are not on the disk, or are claimed already.
  bool claim(const Extents& extents);
  void finish_loading();

  // Nothing, if the room has to grow first, cannot, or is over its limit.
  std::optional<Extents> take(uint64_t blocks);
  void release(const Extents& extents);

  void set_limit(uint64_t bytes) { limit_blocks_ = round_down(bytes / block_bytes, zone_blocks); }
  // Starts to return some of what is over the limit or has lain unused, if there is any.
  void give_back();

  uint64_t held_bytes() const { return held_blocks_ * block_bytes; }
  uint64_t limit_blocks() const { return limit_blocks_; }
  bool is_resizing() const { return is_resizing_; }
  bool is_over_limit() const { return held_blocks_ > limit_blocks_; }
  // Whether more must be released before it can get any nearer to its limit.
  bool is_crowded() const;
  // Whether enough is free for that, but it lies between blocks in use.
  bool is_only_scattered() const { return held_blocks_ - free_.blocks() <= limit_blocks_; }

 private:
  uint64_t step_blocks() const;
  uint64_t surplus_blocks() const;
  void grow(uint64_t blocks);
  void discard(Extent zones, uint64_t held_blocks);

  io::Scheduler& scheduler_;
  io::Disk& disk_;
  const std::function<void()> on_resized_;

  ExtentSet free_;   // Within the zones that are held.
  ExtentSet stale_;  // Zones that are not held, but may still have space of the host's.
  ExtentSet vacant_;
  uint64_t held_blocks_ = 0;
  uint64_t limit_blocks_ = 0;
  // One reserve or discard runs at a time.
  bool is_resizing_ = false;
  TimePoint next_growth_{};
  TimePoint next_trim_{};
};

}  // namespace spate::kvcache
