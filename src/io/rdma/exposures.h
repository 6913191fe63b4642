// The memory that a caller lets servers reach. Thread-safe.
//
// Each server has a protection domain of its own, so that no key, whether learnt or guessed, opens
// what was offered to another. A domain holds staging pages, through which ordinary buffers are
// copied, and those tiles of the application's registered regions that calls to the server have
// used.
#pragma once

#include <list>
#include <map>
#include <mutex>

#include "base/buffer.h"
#include "io/rdma/domain.h"

namespace spate::io::rdma {

inline constexpr size_t max_regions = 65536;

// What one server may reach through one of our devices. It ends with the last connection to it.
struct Exposure {
  struct Arena {
    Registration memory;
    uint16_t used_blocks = 0;  // A bit for each.
  };

  std::shared_ptr<Domain> domain;
  // These two are under the mutex of their Exposures.
  std::list<Arena> arenas;
  std::map<std::byte*, Registration> tiles;
};

class Exposures;

// The memory of one call. Keep it until the reply has come, or the connection has been destroyed.
class Offer {
 public:
  Offer(Exposures& owner, std::shared_ptr<Exposure> exposure)
      : owner_(owner), exposure_(std::move(exposure)) {}
  Offer(const Offer&) = delete;
  Offer& operator=(const Offer&) = delete;
  ~Offer();

  const wire::MemoryOfferT& message() const { return message_; }
  // Whether the server can reach any of the call's own buffers.
  bool is_direct() const { return !regions_.empty(); }
  size_t staged_bytes() const;

  // Fills those `segments` of the reply, in the call's landing buffers, that went through staging.
  void collect(const std::vector<Buffer>& segments) const;

 private:
  friend Exposures;
  static constexpr size_t of_payload = SIZE_MAX;

  struct Block {
    Exposure::Arena* arena;
    unsigned index;
  };
  // Stands in for the bytes at `offset` in the payload or in a landing buffer.
  struct Stage {
    size_t buffer;
    size_t offset;
    std::span<std::byte> bytes;
  };

  Exposures& owner_;
  const std::shared_ptr<Exposure> exposure_;
  wire::MemoryOfferT message_;
  std::vector<std::shared_ptr<const size_t>> regions_;
  std::vector<std::shared_ptr<fid_mr>> tiles_;
  size_t new_tiles_ = 0;
  std::vector<Block> blocks_;
  std::span<std::byte> room_;  // In the last block.
  std::vector<Stage> stages_;
};

class Exposures {
 public:
  struct Limits {
    size_t staging_bytes = 256 * mib;
    size_t tiles = 262144;
  };

  explicit Exposures(Limits limits) : limits_(limits), max_tiles_(limits.tiles) {}

  Result<std::shared_ptr<Exposure>> for_server(const Device& device, const std::string& address);

  // Null if there is no memory to stage them in. It never waits for any.
  std::unique_ptr<Offer> offer(std::shared_ptr<Exposure> exposure, const Buffer& payload,
                               const std::vector<Buffer>& landing);

  // Regions may not overlap. With `is_staged`, buffers in this one are copied like any others.
  Result<> add_region(std::span<std::byte> bytes, bool is_staged);
  // EBUSY while a call has been offered any of it. Afterwards no server can reach it.
  Result<> remove_region(const void* start);

  // For when no more memory can be locked: unpins half of the tiles, and keeps to that many until
  // a region is removed, so that connections and staging have room.
  void make_do_with_less();

 private:
  friend Offer;
  using Windows = std::vector<wire::Window>;

  struct Region {
    std::shared_ptr<const size_t> size;  // Shared with the offers that use the region.
    bool is_staged;
  };

  bool offer_directly(Offer& offer, const Buffer& bytes, Windows& windows);
  bool stage(Offer& offer, size_t buffer, size_t size, Windows& windows);
  const Registration* find_tile(Offer& offer, std::span<std::byte> tile);
  bool take_block(Offer& offer);
  bool make_room_for_arena();
  void shed_tiles();
  void note_failure(const Error& error);
  std::vector<std::shared_ptr<Exposure>> live_exposures();

  const Limits limits_;
  std::mutex mutex_;
  size_t max_tiles_;
  std::map<std::pair<std::string, std::string>, std::weak_ptr<Exposure>> exposures_;
  std::map<const std::byte*, Region> regions_;
  // A failure to register is not tried again at once.
  TimePoint tiles_paused_until_;
  TimePoint arenas_paused_until_;
  bool has_warned_ = false;
};

}  // namespace spate::io::rdma
