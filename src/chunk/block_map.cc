#include "chunk/block_map.h"

#include <algorithm>
#include <bit>
#include <cerrno>

#include "wire/codec.h"

namespace spate::chunk {
namespace {

constexpr size_t max_loaded_zones = 4096;  // 8 MiB.

bool is_set(const ZoneBitmap& bitmap, uint64_t block) {
  return ((bitmap[block % zone_blocks / 64] >> (block % 64)) & 1) != 0;
}

void flip(ZoneBitmap& bitmap, uint64_t block) {
  bitmap[block % zone_blocks / 64] ^= uint64_t{1} << (block % 64);
}

// The first bit from `from` on that equals `value`, or zone_blocks.
uint32_t find_bit(const ZoneBitmap& bitmap, uint32_t from, bool value) {
  for (; from < zone_blocks; from += 64 - from % 64) {
    const uint64_t word = (value ? bitmap[from / 64] : ~bitmap[from / 64]) >> (from % 64);
    if (word != 0) return from + std::countr_zero(word);
  }
  return zone_blocks;
}

struct Run {
  uint32_t first = 0;
  uint32_t length = 0;
};

// The first free run of at least `enough` blocks, or else the longest.
Run find_free_run(const ZoneBitmap& bitmap, uint32_t enough = zone_blocks) {
  Run best;
  for (uint32_t end = 0; end < zone_blocks && best.length < enough;) {
    const uint32_t first = find_bit(bitmap, end, false);
    end = find_bit(bitmap, first, true);
    if (end - first > best.length) best = {first, end - first};
  }
  return best;
}

Result<ZoneBitmap> decode_bitmap(std::string_view stored, uint32_t zone) {
  const std::string name = fmt::format("the bitmap of zone {}", zone);
  const auto record = SPATE_TRY(wire::decode_record<wire::ZoneRecordT>(stored, name));
  ZoneBitmap bitmap{};
  if (record.used.size() != bitmap.size()) return fail(EBADMSG, "{} has the wrong size", name);
  std::ranges::copy(record.used, bitmap.begin());
  return bitmap;
}

}  // namespace

Result<> BlockMap::load(const std::function<Result<>(uint32_t zone)>& check_zone) {
  return index_.scan(range_begin(Range::zone), range_end(Range::zone),
                     [&](std::string_view key, std::string_view value) -> Result<bool> {
                       const uint32_t zone = SPATE_TRY(parse_zone_key(key));
                       const ZoneBitmap bitmap = SPATE_TRY(decode_bitmap(value, zone));
                       SPATE_TRY(check_zone(zone));
                       open_zone(zone);
                       set_longest_run(zone, find_free_run(bitmap).length);
                       for (const uint64_t word : bitmap) taken_blocks_ += std::popcount(word);
                       return true;
                     });
}

void BlockMap::open_zone(uint32_t zone) {
  SPATE_CHECK(!is_open(zone));
  if (zone >= zones_.size()) zones_.resize(size_t{zone} + 1);
  zones_[zone].open = true;
  ++open_zones_;
  set_longest_run(zone, zone_blocks);
}

uint32_t BlockMap::close_empty_zone() {
  SPATE_CHECK(empty_zones_ > 0);
  const uint32_t zone = by_run_.rbegin()->second;
  set_longest_run(zone, 0);
  zones_[zone].open = false;
  --open_zones_;
  return zone;
}

void BlockMap::set_longest_run(uint32_t zone, uint32_t length) {
  const uint32_t before = std::exchange(zones_[zone].longest_run, static_cast<uint16_t>(length));
  if (before == length) return;
  by_run_.erase({before, zone});
  if (length > 0) by_run_.emplace(length, zone);
  if (before == zone_blocks) --empty_zones_;
  if (length == zone_blocks) ++empty_zones_;
}

Result<BlockMap::Bitmaps*> BlockMap::bitmaps_of(uint32_t zone) {
  std::unique_ptr<Bitmaps>& bitmaps = zones_[zone].bitmaps;
  if (bitmaps) return bitmaps.get();
  const std::optional<std::string> stored = SPATE_TRY(index_.get(zone_key(zone)));
  ZoneBitmap bitmap{};
  if (stored) bitmap = SPATE_TRY(decode_bitmap(*stored, zone));
  if (find_free_run(bitmap).length != zones_[zone].longest_run) {
    return fail(EBADMSG, "the bitmap of zone {} has changed in the index", zone);
  }
  bitmaps = std::make_unique<Bitmaps>(Bitmaps{bitmap, bitmap});
  loaded_.push_back(zone);
  return bitmaps.get();
}

Result<Blocks> BlockMap::take(size_t count) {
  SPATE_CHECK(count <= free_blocks());
  Blocks blocks;
  blocks.reserve(count);
  while (blocks.size() < count) {
    const auto wanted =
        static_cast<uint32_t>(std::min<size_t>(count - blocks.size(), longest_free_run()));
    const uint32_t zone = by_run_.lower_bound({wanted, 0})->second;
    const Result<Bitmaps*> bitmaps = bitmaps_of(zone);
    if (!bitmaps) {
      release(blocks);
      return fail(bitmaps.error());
    }
    ZoneBitmap& taken = (*bitmaps)->taken;
    const uint64_t first = uint64_t{zone} * zone_blocks + find_free_run(taken, wanted).first;
    for (uint64_t block = first; block < first + wanted; ++block) {
      flip(taken, block);
      blocks.push_back(block);
    }
    taken_blocks_ += wanted;
    set_longest_run(zone, find_free_run(taken).length);
  }
  return blocks;
}

void BlockMap::release(const Blocks& blocks) {
  std::set<uint32_t> touched;
  for (const uint64_t block : blocks) {
    const auto zone = static_cast<uint32_t>(block / zone_blocks);
    Bitmaps* bitmaps = zones_[zone].bitmaps.get();
    SPATE_CHECK(bitmaps && is_set(bitmaps->taken, block) && !is_set(bitmaps->stored, block));
    flip(bitmaps->taken, block);
    touched.insert(zone);
  }
  taken_blocks_ -= blocks.size();
  for (const uint32_t zone : touched) {
    set_longest_run(zone, find_free_run(zones_[zone].bitmaps->taken).length);
  }
}

Result<> BlockMap::mark_stored(const Blocks& blocks, bool stored) {
  for (const uint64_t block : blocks) {
    const auto zone = static_cast<uint32_t>(block / zone_blocks);
    Bitmaps* bitmaps = nullptr;
    if (block / zone_blocks == zone && is_open(zone)) bitmaps = SPATE_TRY(bitmaps_of(zone));
    if (bitmaps == nullptr || is_set(bitmaps->stored, block) == stored) {
      return fail(EBADMSG, "the chunk index contradicts itself about block {}", block);
    }
    flip(bitmaps->stored, block);
    unsaved_.insert(zone);
  }
  return {};
}

void BlockMap::save(kv::Index::Batch& batch) {
  for (const uint32_t zone : std::exchange(unsaved_, {})) {
    const ZoneBitmap& stored = zones_[zone].bitmaps->stored;
    batch.push_back({.key = zone_key(zone)});
    if (stored == ZoneBitmap{}) continue;
    wire::ZoneRecordT record;
    record.used.assign(stored.begin(), stored.end());
    batch.back().value = wire::encode_record(record);
  }
}

void BlockMap::shed() {
  if (loaded_.size() <= max_loaded_zones) return;
  std::erase_if(loaded_, [this](uint32_t zone) {
    std::unique_ptr<Bitmaps>& bitmaps = zones_[zone].bitmaps;
    if (unsaved_.contains(zone) || bitmaps->taken != bitmaps->stored) return false;
    bitmaps.reset();
    return true;
  });
}

}  // namespace spate::chunk
