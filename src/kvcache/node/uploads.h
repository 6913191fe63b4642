// The values on their way to one disk. Each is given its blocks when its first part arrives, and
// becomes an entry when all its parts are written. It belongs to one Scheduler.
#pragma once

#include <deque>

#include "kvcache/node/inventory.h"

namespace spate::kvcache {

class Uploads {
 public:
  Uploads(io::Scheduler& scheduler, io::Disk& disk, Room& room, Inventory& inventory)
      : scheduler_(scheduler), disk_(disk), room_(room), inventory_(inventory) {}

  // Requires `bytes` to be aligned to a page and as long as that part is. `done` may run inside the
  // call. It succeeds if this part made the value an entry, and gets EINPROGRESS if others are due.
  void add_part(CacheId cache, const wire::CachePut& put, Buffer bytes, Callback<> done);

  // Call it when the room has changed.
  void place_waiting();
  // None of those under way will become an entry.
  void cancel(const Error& cause);
  // Cancels those whose senders have gone quiet.
  void expire();

 private:
  struct Part {
    uint32_t number;
    Buffer bytes;
    Callback<> done;
  };
  struct Upload {
    CacheId cache;
    wire::KeyDigest key;
    wire::CacheValue value;
    TimePoint heard_at;
    uint64_t parts_due;  // A bit for each.
    std::optional<Extents> extents;
    std::vector<Part> unplaced;
    size_t writes = 0;
    std::optional<Error> failure;
  };

  Result<Upload*> find_or_begin(CacheId cache, const wire::CachePut& put);
  // Nothing if it has to wait.
  std::optional<Result<Extents>> find_room(uint64_t blocks);
  void write(uint64_t id, Upload& upload, Part part);
  // Later, since an answer can let another request in at once.
  void refuse(std::vector<Part> parts, const Error& cause);
  // Takes the next step for an upload that has changed, and gives the answer for its latest part.
  Result<> advance(uint64_t id);

  io::Scheduler& scheduler_;
  io::Disk& disk_;
  Room& room_;
  Inventory& inventory_;
  std::map<uint64_t, Upload> uploads_;
  std::deque<uint64_t> waiting_;  // For room.
};

}  // namespace spate::kvcache
