// Which blocks of a disk are in use: a bitmap for each zone, kept in the index and loaded when
// needed, and in memory a few bytes a zone that say where to look for room.
//
// A block is *stored* if the index, with the batches on their way to it, gives it to a chunk. It
// is *taken* from before it is written until after its last reader has gone.
#pragma once

#include <array>
#include <memory>
#include <set>
#include <utility>
#include <vector>

#include "chunk/records.h"

namespace spate::chunk {

// Part of the stored format.
inline constexpr uint32_t zone_blocks = 8192;
inline constexpr uint64_t zone_bytes = uint64_t{zone_blocks} * block_bytes;

using ZoneBitmap = std::array<uint64_t, zone_blocks / 64>;

class BlockMap {
 public:
  explicit BlockMap(kv::IndexView& index) : index_(index) {}

  // Opens every zone that has stored blocks, once `check_zone` has passed it.
  Result<> load(const std::function<Result<>(uint32_t zone)>& check_zone);

  // Blocks are taken only from open zones.
  bool is_open(uint32_t zone) const { return zone < zones_.size() && zones_[zone].open; }
  void open_zone(uint32_t zone);
  // Closes the highest empty zone and returns it. Requires that there is one.
  uint32_t close_empty_zone();

  uint32_t open_zones() const { return open_zones_; }
  uint32_t empty_zones() const { return empty_zones_; }
  uint64_t taken_blocks() const { return taken_blocks_; }
  uint64_t free_blocks() const { return uint64_t{open_zones_} * zone_blocks - taken_blocks_; }
  uint32_t longest_free_run() const { return by_run_.empty() ? 0 : by_run_.rbegin()->first; }

  // Takes blocks in as few runs as it can. Requires that `count` are free.
  Result<Blocks> take(size_t count);
  // Requires that they are taken and not stored.
  void release(const Blocks& blocks);

  // Fails if a block is already as `stored` says, which means that the index is damaged.
  Result<> mark_stored(const Blocks& blocks, bool stored);
  // Adds to `batch` the bitmaps that have changed since the last call.
  void save(kv::Index::Batch& batch);
  // Bounds the bitmaps in memory. Only while every batch given to save() is durable.
  void shed();

 private:
  struct Bitmaps {
    ZoneBitmap taken;
    ZoneBitmap stored;
  };
  struct Zone {
    std::unique_ptr<Bitmaps> bitmaps;
    uint16_t longest_run = 0;
    bool open = false;
  };

  Result<Bitmaps*> bitmaps_of(uint32_t zone);
  void set_longest_run(uint32_t zone, uint32_t length);

  kv::IndexView& index_;
  std::vector<Zone> zones_;
  // The zones with room, as (longest free run, zone). Taking from the first that fits fills small
  // gaps with small writes, and leaves empty zones empty.
  std::set<std::pair<uint32_t, uint32_t>> by_run_;
  std::vector<uint32_t> loaded_;
  std::set<uint32_t> unsaved_;
  uint32_t open_zones_ = 0;
  uint32_t empty_zones_ = 0;
  uint64_t taken_blocks_ = 0;
};

}  // namespace spate::chunk
