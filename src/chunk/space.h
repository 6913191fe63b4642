// Hands out a disk's blocks and takes them back once nobody can see them. It reserves zones from
// the host ahead of need, and returns those that stay empty.
#pragma once

#include <deque>
#include <optional>
#include <set>

#include "chunk/block_map.h"
#include "chunk/chunk_store.h"
#include "io/clock.h"
#include "io/disk.h"

namespace spate::chunk {

class Space {
 public:
  // A replacement or a truncation needs blocks in order to free as many, so each may draw on a
  // reserve. A punch counts as a truncation.
  enum class Purpose { data, replacement, truncation };

  // A capacity of zero means as much as the host has room for.
  Space(io::Scheduler& scheduler, io::Disk& disk, BlockMap& map, uint64_t capacity_bytes);

  // Begins the background work, once the map is loaded.
  void start();

  // Waits if room is on its way, and otherwise fails with ENOSPC. `done` may run inside this or
  // any other call, and must not call back in.
  void allocate(size_t count, Purpose purpose, Callback<Blocks> done);
  // Takes back blocks that no version ever had.
  void release(const Blocks& blocks);
  // Fails every allocation that is waiting, and all later ones.
  void stop(const Error& error);

  // Promises a later retire() of so many blocks.
  void expect(size_t count) { returning_blocks_ += count; }
  // Takes back blocks that the index has durably dropped, when the reads now under way have ended.
  void retire(Blocks blocks);
  // Returns what to pass to end_read().
  uint64_t begin_read();
  void end_read(uint64_t generation);

  Usage usage() const;
  // How often it has grown. A new zone is durable only once the disk has been synced.
  uint64_t growths() const { return growths_; }

 private:
  struct Request {
    size_t count;
    Purpose purpose;
    Callback<Blocks> done;
  };
  // The reads that began between two calls of retire(), and the blocks of the second.
  struct Generation {
    size_t reads = 0;
    Blocks retired;
  };

  void serve();
  // Returns nothing if the request has to wait.
  std::optional<Result<Blocks>> attempt(const Request& request);
  void release_unseen();

  uint32_t step_zones() const;
  uint64_t spare_host_bytes() const;
  void grow(bool beyond_capacity);
  void trim_later();
  void discard_stale();

  io::Scheduler& scheduler_;
  io::Disk& disk_;
  BlockMap& map_;
  const uint64_t capacity_bytes_;

  std::deque<Request> waiting_;
  std::optional<Error> stopped_;
  std::deque<Generation> generations_{1};
  uint64_t oldest_generation_ = 0;
  uint64_t returning_blocks_ = 0;

  // One reserve or discard runs at a time, so a discard can never race with its zone's reuse.
  bool resizing_ = false;
  bool trim_posted_ = false;
  // Closed zones that may still hold space of the host's.
  std::set<uint32_t> stale_zones_;
  TimePoint next_growth_{};
  uint64_t growths_ = 0;
};

}  // namespace spate::chunk
