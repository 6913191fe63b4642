#include "chunk/space.h"

#include <algorithm>
#include <cerrno>

#include "base/log.h"
#include "base/text.h"

namespace spate::chunk {
namespace {

// The reserve has room to replace the largest chunk, and to truncate others meanwhile.
constexpr uint64_t truncation_reserve_blocks = 256;
constexpr uint64_t reserve_blocks = wire::max_chunk_bytes / block_bytes + truncation_reserve_blocks;
constexpr uint32_t max_step_zones = 8;
constexpr Duration growth_retry_delay = 1s;
// Space that was just freed is often wanted again.
constexpr Duration trim_delay = 2s;

uint64_t excess(uint64_t value, uint64_t limit) { return value > limit ? value - limit : 0; }

uint64_t blocks_to_leave(Space::Purpose purpose) {
  if (purpose == Space::Purpose::data) return reserve_blocks;
  return purpose == Space::Purpose::replacement ? truncation_reserve_blocks : 0;
}

}  // namespace

Space::Space(io::Scheduler& scheduler, io::Disk& disk, BlockMap& map, uint64_t capacity_bytes)
    : scheduler_(scheduler), disk_(disk), map_(map), capacity_bytes_(capacity_bytes) {}

void Space::start() {
  // Nothing records which empty zones were reserved when the store last ran.
  for (uint32_t zone = 0; zone * zone_bytes < disk_.size_bytes(); ++zone) {
    if (!map_.is_open(zone)) stale_zones_.insert(zone);
  }
  serve();
}

void Space::allocate(size_t count, Purpose purpose, Callback<Blocks> done) {
  const auto place = purpose == Purpose::truncation ? waiting_.begin() : waiting_.end();
  waiting_.insert(place, {count, purpose, std::move(done)});
  serve();
}

void Space::release(const Blocks& blocks) {
  map_.release(blocks);
  trim_later();
  serve();
}

void Space::stop(const Error& error) {
  stopped_ = error;
  serve();
}

void Space::serve() {
  while (!waiting_.empty()) {
    std::optional<Result<Blocks>> outcome = attempt(waiting_.front());
    if (!outcome) return;
    Callback<Blocks> done = std::move(waiting_.front().done);
    waiting_.pop_front();
    done(*std::move(outcome));
  }
  if (stopped_) return;
  if (map_.empty_zones() < step_zones()) grow(false);
  discard_stale();
}

std::optional<Result<Blocks>> Space::attempt(const Request& request) {
  if (stopped_) return fail(*stopped_);
  if (request.purpose == Purpose::data && capacity_bytes_ != 0) {
    const uint64_t over =
        excess(map_.taken_blocks() + request.count, capacity_bytes_ / block_bytes);
    if (over > returning_blocks_) {
      return fail(ENOSPC, "the disk is full: its capacity is {}", format_size(capacity_bytes_));
    }
    if (over > 0) return std::nullopt;
  }

  const uint64_t missing =
      excess(request.count + blocks_to_leave(request.purpose), map_.free_blocks());
  if (missing == 0 && map_.longest_free_run() >= request.count) return map_.take(request.count);
  // A short wait for a new zone is better than scattering data that will be read many times.
  grow(missing > 0);
  discard_stale();
  if (resizing_) return std::nullopt;
  if (missing == 0) return map_.take(request.count);
  if (missing <= returning_blocks_) return std::nullopt;
  return fail(ENOSPC, "the disk is full: its file system has no more room");
}

void Space::retire(Blocks blocks) {
  if (blocks.empty()) return;
  generations_.back().retired = std::move(blocks);
  generations_.emplace_back();
  release_unseen();
}

uint64_t Space::begin_read() {
  ++generations_.back().reads;
  return oldest_generation_ + generations_.size() - 1;
}

void Space::end_read(uint64_t generation) {
  --generations_[generation - oldest_generation_].reads;
  release_unseen();
}

void Space::release_unseen() {
  while (generations_.size() > 1 && generations_.front().reads == 0) {
    const Blocks blocks = std::move(generations_.front().retired);
    generations_.pop_front();
    ++oldest_generation_;
    returning_blocks_ -= blocks.size();
    release(blocks);
  }
}

Usage Space::usage() const {
  const uint64_t used_bytes = map_.taken_blocks() * block_bytes;
  const uint64_t free_bytes =
      map_.free_blocks() * block_bytes + round_down(spare_host_bytes(), zone_bytes);
  const uint64_t possible_bytes = used_bytes + excess(free_bytes, reserve_blocks * block_bytes);
  // Others may have taken the host's room, as the remains of a damaged disk do.
  return {capacity_bytes_ == 0 ? possible_bytes : std::min(capacity_bytes_, possible_bytes),
          used_bytes};
}

// Growing a file stalls its I/O for a moment, so a large disk grows in large steps.
uint32_t Space::step_zones() const { return std::clamp(map_.open_zones() / 4, 1U, max_step_zones); }

// An index that cannot be written stops the store for good, so data leaves room for it.
uint64_t Space::spare_host_bytes() const {
  return excess(disk_.room_bytes(), 128 * mib + map_.open_zones() * zone_bytes / 256);
}

void Space::grow(bool beyond_capacity) {
  if (resizing_ || scheduler_.now() < next_growth_) return;
  uint64_t wanted = step_zones();
  if (capacity_bytes_ != 0) {
    const uint64_t blocks = capacity_bytes_ / block_bytes + reserve_blocks;
    const uint64_t allowed = excess(round_up(blocks, zone_blocks) / zone_blocks, map_.open_zones());
    wanted = std::min(wanted, std::max<uint64_t>(allowed, beyond_capacity ? 1 : 0));
  }
  if (wanted == 0) return;
  // Without a single free block nothing could be truncated, which is worth the index's room.
  const uint64_t affordable = spare_host_bytes() / zone_bytes;
  wanted = std::min(wanted, std::max<uint64_t>(affordable, map_.free_blocks() == 0 ? 1 : 0));
  if (wanted == 0) return;

  uint32_t first = 0;
  while (map_.is_open(first)) ++first;
  uint32_t end = first + 1;
  while (end - first < wanted && !map_.is_open(end)) ++end;
  resizing_ = true;
  disk_.reserve(first * zone_bytes, (end - first) * zone_bytes, [=, this](Result<> reserved) {
    resizing_ = false;
    ++growths_;
    for (uint32_t zone = first; zone < end; ++zone) {
      if (reserved) {
        stale_zones_.erase(zone);
        map_.open_zone(zone);
      } else {
        stale_zones_.insert(zone);  // The host may have given a part.
      }
    }
    if (!reserved) {
      log::warning("cannot reserve space for chunks: {}", reserved.error().message);
      next_growth_ = scheduler_.now() + growth_retry_delay;
    }
    serve();
  });
}

void Space::trim_later() {
  const auto has_too_many = [this] { return map_.empty_zones() > 2 * step_zones(); };
  if (!has_too_many() || std::exchange(trim_posted_, true)) return;
  scheduler_.post_after(trim_delay, [this, has_too_many] {
    trim_posted_ = false;
    while (has_too_many()) stale_zones_.insert(map_.close_empty_zone());
    serve();
  });
}

void Space::discard_stale() {
  if (resizing_ || stale_zones_.empty()) return;
  // From the top, since growth will want the lowest.
  const uint32_t end = *stale_zones_.rbegin() + 1;
  uint32_t first = end;
  while (first > 0 && end - first < max_step_zones && stale_zones_.erase(first - 1) == 1) --first;
  resizing_ = true;
  disk_.discard(first * zone_bytes, (end - first) * zone_bytes, [this](Result<> discarded) {
    resizing_ = false;
    if (!discarded) log::warning("cannot give back free space: {}", discarded.error().message);
    serve();
  });
}

}  // namespace spate::chunk
