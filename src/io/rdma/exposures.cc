#include "io/rdma/exposures.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/log.h"

namespace spate::io::rdma {
namespace {

constexpr size_t block_bytes = 64 * kib;
constexpr unsigned blocks_per_arena = 16;
constexpr size_t arena_bytes = blocks_per_arena * block_bytes;
// Small enough to be pinned between two calls, whatever the size of the region.
constexpr size_t tile_bytes = 4 * mib;
// Enough for the largest buffer. Other threads wait meanwhile, so the rest of a call is staged.
constexpr size_t max_new_tiles_per_call = 5;
constexpr Duration pause_after_failure = 1s;

void add_window(std::vector<wire::Window>& windows, const wire::Window& next) {
  if (!windows.empty()) {
    wire::Window& last = windows.back();
    if (last.key() == next.key() && last.address() + last.bytes() == next.address()) {
      return last.mutate_bytes(last.bytes() + next.bytes());
    }
  }
  windows.push_back(next);
}

}  // namespace

Offer::~Offer() {
  const std::lock_guard lock(owner_.mutex_);
  for (const Block& block : blocks_) block.arena->used_blocks &= ~(1U << block.index);
  tiles_.clear();
  regions_.clear();
}

size_t Offer::staged_bytes() const { return blocks_.size() * block_bytes; }

void Offer::collect(const std::vector<Buffer>& segments) const {
  for (const Stage& stage : stages_) {
    if (stage.buffer >= segments.size() || stage.offset >= segments[stage.buffer].size()) continue;
    const std::span<std::byte> rest = segments[stage.buffer].span().subspan(stage.offset);
    std::memcpy(rest.data(), stage.bytes.data(), std::min(rest.size(), stage.bytes.size()));
  }
}

Result<std::shared_ptr<Exposure>> Exposures::for_server(const Device& device,
                                                        const std::string& address) {
  const std::lock_guard lock(mutex_);
  std::erase_if(exposures_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<Exposure>& known = exposures_[{device.host, address}];
  std::shared_ptr<Exposure> exposure = known.lock();
  if (!exposure) known = exposure = std::make_shared<Exposure>(SPATE_TRY(Domain::open(device)));
  return exposure;
}

std::unique_ptr<Offer> Exposures::offer(std::shared_ptr<Exposure> exposure, const Buffer& payload,
                                        const std::vector<Buffer>& landing) {
  auto offer = std::make_unique<Offer>(*this, std::move(exposure));
  wire::MemoryOfferT& message = offer->message_;
  const auto add = [&](size_t index, const Buffer& bytes, Windows& windows) {
    return bytes.empty() || offer_directly(*offer, bytes, windows) ||
           stage(*offer, index, bytes.size(), windows);
  };
  {
    const std::lock_guard lock(mutex_);
    if (!add(Offer::of_payload, payload, message.payload)) return nullptr;
    for (size_t i = 0; i < landing.size(); ++i) {
      if (!add(i, landing[i], message.landing)) return nullptr;
      message.landing_bytes.push_back(landing[i].size());
    }
  }
  message.zero_copy = offer->stages_.empty();
  for (const Offer::Stage& stage : offer->stages_) {
    if (stage.buffer != Offer::of_payload) break;
    std::memcpy(stage.bytes.data(), payload.data() + stage.offset, stage.bytes.size());
  }
  return offer;
}

bool Exposures::offer_directly(Offer& offer, const Buffer& bytes, Windows& windows) {
  const auto after = regions_.upper_bound(bytes.data());
  if (after == regions_.begin()) return false;
  const auto& [start, region] = *std::prev(after);
  const size_t first = bytes.data() - start;
  const size_t end = first + bytes.size();
  if (region.is_staged || end > *region.size) return false;

  const std::span<std::byte> whole(bytes.data() - first, *region.size);
  Windows found;
  for (size_t next = first; next < end;) {
    const size_t tile_start = next / tile_bytes * tile_bytes;
    const size_t tile_end = std::min(tile_start + tile_bytes, whole.size());
    const Registration* tile = find_tile(offer, whole.subspan(tile_start, tile_end - tile_start));
    if (tile == nullptr) return false;
    offer.tiles_.push_back(tile->region);
    found.push_back(tile->window_on(whole.subspan(next, std::min(end, tile_end) - next)));
    next = tile_end;
  }
  for (const wire::Window& window : found) add_window(windows, window);
  if (offer.regions_.empty() || offer.regions_.back() != region.size) {
    offer.regions_.push_back(region.size);
  }
  return true;
}

const Registration* Exposures::find_tile(Offer& offer, std::span<std::byte> tile) {
  Exposure& exposure = *offer.exposure_;
  const auto known = exposure.tiles.find(tile.data());
  if (known != exposure.tiles.end()) return &known->second;
  if (++offer.new_tiles_ > max_new_tiles_per_call ||
      std::chrono::steady_clock::now() < tiles_paused_until_)
    return nullptr;
  size_t count = 0;
  for (const auto& each : live_exposures()) count += each->tiles.size();
  if (count >= max_tiles_) return nullptr;
  Result<Registration> added = exposure.domain->add(tile, Reach::peers);
  if (added) return &exposure.tiles.emplace(tile.data(), *std::move(added)).first->second;
  tiles_paused_until_ = std::chrono::steady_clock::now() + pause_after_failure;
  note_failure(added.error());
  return nullptr;
}

bool Exposures::stage(Offer& offer, size_t buffer, size_t size, Windows& windows) {
  for (size_t offset = 0; offset < size;) {
    if (offer.room_.empty() && !take_block(offer)) return false;
    const std::span<std::byte> part =
        offer.room_.first(std::min(offer.room_.size(), size - offset));
    offer.room_ = offer.room_.subspan(part.size());
    offer.stages_.push_back({buffer, offset, part});
    add_window(windows, offer.blocks_.back().arena->memory.window_on(part));
    offset += part.size();
  }
  return true;
}

bool Exposures::take_block(Offer& offer) {
  std::list<Exposure::Arena>& arenas = offer.exposure_->arenas;
  auto arena = std::ranges::find_if(
      arenas, [](const Exposure::Arena& each) { return each.used_blocks != UINT16_MAX; });
  if (arena == arenas.end()) {
    if (std::chrono::steady_clock::now() < arenas_paused_until_ || !make_room_for_arena())
      return false;
    Result<Registration> memory = offer.exposure_->domain->allocate(arena_bytes, Reach::peers);
    if (!memory) {
      arenas_paused_until_ = std::chrono::steady_clock::now() + pause_after_failure;
      note_failure(memory.error());
      return false;
    }
    arena = arenas.emplace(arenas.end(), *std::move(memory));
  }
  const unsigned index = std::countr_one(arena->used_blocks);
  arena->used_blocks |= 1U << index;
  offer.blocks_.push_back({&*arena, index});
  offer.room_ = arena->memory.bytes.subspan(index * block_bytes, block_bytes);
  return true;
}

// At the limit, an idle arena of the server that has most is unmapped. Pages never change servers.
bool Exposures::make_room_for_arena() {
  std::vector<std::shared_ptr<Exposure>> all = live_exposures();
  size_t count = 1;
  for (const auto& exposure : all) count += exposure->arenas.size();
  if (count * arena_bytes <= limits_.staging_bytes) return true;
  std::ranges::sort(all, std::greater(), [](const auto& each) { return each->arenas.size(); });
  for (const auto& exposure : all) {
    const auto idle = std::ranges::find(exposure->arenas, 0, &Exposure::Arena::used_blocks);
    if (idle == exposure->arenas.end()) continue;
    exposure->arenas.erase(idle);
    return true;
  }
  return false;
}

void Exposures::make_do_with_less() {
  const std::lock_guard lock(mutex_);
  shed_tiles();
}

// Those that calls are using stay pinned until the calls end.
void Exposures::shed_tiles() {
  size_t count = 0;
  size_t kept = 0;
  for (const auto& exposure : live_exposures()) {
    auto& tiles = exposure->tiles;
    count += tiles.size();
    tiles.erase(std::next(tiles.begin(), std::ssize(tiles) / 2), tiles.end());
    kept += tiles.size();
  }
  if (count > 0) max_tiles_ = kept;
}

void Exposures::note_failure(const Error& error) {
  if (error.code == ENOMEM) shed_tiles();
  if (!std::exchange(has_warned_, true)) log::warning("RDMA is slowed down: {}", error.message);
}

std::vector<std::shared_ptr<Exposure>> Exposures::live_exposures() {
  std::vector<std::shared_ptr<Exposure>> live;
  for (const auto& [server, weak] : exposures_) {
    if (auto exposure = weak.lock()) live.push_back(std::move(exposure));
  }
  return live;
}

Result<> Exposures::add_region(std::span<std::byte> bytes, bool is_staged) {
  const std::lock_guard lock(mutex_);
  if (regions_.size() == max_regions) {
    return fail(ENOSPC, "a client may have {} regions of memory registered at most", max_regions);
  }
  const auto after = regions_.lower_bound(bytes.data() + bytes.size());
  if (after != regions_.begin()) {
    const auto& [start, region] = *std::prev(after);
    if (start + *region.size > bytes.data()) {
      return fail(EEXIST, "the memory overlaps some that is registered already");
    }
  }
  regions_.emplace(bytes.data(), Region{std::make_shared<size_t>(bytes.size()), is_staged});
  return {};
}

Result<> Exposures::remove_region(const void* start) {
  const std::lock_guard lock(mutex_);
  const auto found = regions_.find(static_cast<const std::byte*>(start));
  if (found == regions_.end()) return fail(ENOENT, "no registered memory starts at that address");
  if (found->second.size.use_count() > 1) {
    return fail(EBUSY, "a read or a write is still using the memory");
  }
  auto* first = const_cast<std::byte*>(found->first);
  for (const auto& exposure : live_exposures()) {
    auto& tiles = exposure->tiles;
    tiles.erase(tiles.lower_bound(first), tiles.lower_bound(first + *found->second.size));
  }
  regions_.erase(found);
  max_tiles_ = limits_.tiles;
  return {};
}

}  // namespace spate::io::rdma
