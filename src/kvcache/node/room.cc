#include "kvcache/node/room.h"

#include <algorithm>

#include "base/log.h"

namespace spate::kvcache {
namespace {

constexpr uint64_t address_blocks = 1024 * 1024 * gib / block_bytes;
constexpr uint64_t min_step_blocks = 4 * zone_blocks;
constexpr uint64_t max_step_blocks = 256 * zone_blocks;
constexpr Duration growth_retry_delay = 1s;
// Space that was just needed is often wanted again.
constexpr Duration trim_delay = 2s;

}  // namespace

Room::Room(io::Scheduler& scheduler, io::Disk& disk, std::function<void()> on_resized)
    : scheduler_(scheduler), disk_(disk), on_resized_(std::move(on_resized)) {
  held_blocks_ = round_down(disk.size_bytes() / block_bytes, zone_blocks);
  if (held_blocks_ > 0) free_.add({0, held_blocks_});
  if (held_blocks_ < address_blocks) vacant_.add({held_blocks_, address_blocks - held_blocks_});
}

bool Room::claim(const Extents& extents) {
  Extents claimed;
  for (const Extent& extent : extents) {
    if (extent.count() == 0 || !free_.remove(extent)) break;
    claimed.push_back(extent);
  }
  const auto is_present = [this](const Extent& extent) {
    return disk_.check_present(extent.first() * block_bytes, extent.count() * block_bytes)
        .has_value();
  };
  if (claimed.size() == extents.size() && std::ranges::all_of(claimed, is_present)) return true;
  release(claimed);
  return false;
}

// Nothing records which empty zones were held when the cache last ran.
void Room::finish_loading() {
  while (const std::optional<Extent> zones = free_.whole_zones(address_blocks)) {
    free_.remove(*zones);
    stale_.add(*zones);
    held_blocks_ -= zones->count();
  }
}

std::optional<Extents> Room::take(uint64_t blocks) {
  if (is_over_limit()) return std::nullopt;
  if (const std::optional<Extent> run = free_.best_fit(blocks)) {
    free_.remove(*run);
    return Extents{*run};
  }
  // A short wait is better than scattering a value that will be read many times.
  if (free_.blocks() < blocks + step_blocks()) grow(blocks);
  if (is_resizing_ || free_.blocks() < blocks) return std::nullopt;
  Extents pieces;
  while (blocks > 0) {
    free_.remove(pieces.emplace_back(free_.longest(blocks).value_or(Extent())));
    blocks -= pieces.back().count();
  }
  return pieces;
}

void Room::release(const Extents& extents) {
  for (const Extent& extent : extents) free_.add(extent);
}

bool Room::is_crowded() const {
  if (!is_over_limit() || is_resizing_) return false;
  return !is_only_scattered() || !free_.whole_zones(zone_blocks);
}

uint64_t Room::step_blocks() const {
  return std::clamp(round_down(held_blocks_ / 32, zone_blocks), min_step_blocks, max_step_blocks);
}

void Room::grow(uint64_t blocks) {
  if (is_resizing_ || scheduler_.now() < next_growth_) return;
  const uint64_t wanted = std::min(std::max(round_up(blocks, zone_blocks), step_blocks()),
                                   limit_blocks_ - held_blocks_);
  const std::optional<Extent> zones = vacant_.lowest(wanted);
  if (wanted == 0 || !zones) return;
  vacant_.remove(*zones);
  is_resizing_ = true;
  next_trim_ = scheduler_.now() + trim_delay;
  disk_.reserve(zones->first() * block_bytes, zones->count() * block_bytes,
                [this, zones = *zones](const Result<>& reserved) {
                  is_resizing_ = false;
                  if (reserved) {
                    free_.add(zones);
                    held_blocks_ += zones.count();
                  } else {
                    log::warning("cannot reserve space for caches: {}", reserved.error().message);
                    stale_.add(zones);  // The host may have given a part.
                    next_growth_ = scheduler_.now() + growth_retry_delay;
                  }
                  on_resized_();
                });
}

uint64_t Room::surplus_blocks() const {
  if (is_over_limit()) return held_blocks_ - limit_blocks_;
  if (scheduler_.now() < next_trim_) return 0;
  const uint64_t spare = free_.blocks() == held_blocks_ ? 0 : 2 * step_blocks();
  return round_down(free_.blocks() - std::min(free_.blocks(), spare), zone_blocks);
}

void Room::give_back() {
  if (is_resizing_) return;
  const uint64_t surplus = std::min(surplus_blocks(), max_step_blocks);
  if (const std::optional<Extent> zones = free_.whole_zones(surplus)) {
    free_.remove(*zones);
    discard(*zones, zones->count());
  } else if (const std::optional<Extent> stale = stale_.lowest(4 * max_step_blocks)) {
    stale_.remove(*stale);
    discard(*stale, 0);
  }
}

void Room::discard(Extent zones, uint64_t held_blocks) {
  is_resizing_ = true;
  disk_.discard(zones.first() * block_bytes, zones.count() * block_bytes,
                [this, zones, held_blocks](const Result<>& discarded) {
                  if (!discarded) {
                    log::warning("cannot give back a cache's space: {}", discarded.error().message);
                  }
                  is_resizing_ = false;
                  held_blocks_ -= held_blocks;
                  vacant_.add(zones);
                  on_resized_();
                });
}

}  // namespace spate::kvcache
