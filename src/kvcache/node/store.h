// The KV caches on one disk: gets, puts and deletes, and the collection that keeps each cache
// within its share and all of them out of the way of files. It belongs to one Scheduler.
#pragma once

#include "io/lodger.h"
#include "io/rpc.h"
#include "kvcache/node/sweep.h"
#include "kvcache/node/uploads.h"

namespace spate::kvcache {

class Store final : public io::Lodger {
 public:
  struct Options {
    DiskId disk{};
    // For the values that are read often.
    uint64_t memory_bytes = 0;
    // Of the disk, for its files and caches together. Zero means as much as the host has room for.
    uint64_t capacity_bytes = 0;
    // What its files take now.
    std::function<uint64_t()> file_bytes = [] { return 0; };
  };

  // Reads the index, so call it off the scheduler; it posts nothing until start(). EBADMSG if the
  // index is damaged or another disk's.
  static Result<std::unique_ptr<Store>> open(io::Scheduler& scheduler, io::Disk& disk,
                                             kv::Index& index, Options options);
  void start();
  void follow(const wire::CacheCatalogT& catalog);
  const std::optional<Error>& fault() const { return index_.fault(); }

  // These require a cache of the last catalogue. A callback may run inside the call. A change is
  // answered once it is in the index.
  void get(const wire::CacheGetRequestT& request, size_t room_bytes, Callback<io::Reply> done);
  void put(const wire::CachePutRequestT& request, const Buffer& payload,
           Callback<wire::CachePutReplyT> done);
  void remove(const wire::CacheDeleteRequestT& request, Callback<wire::CacheDeleteReplyT> done);
  wire::CacheStatsT stats(const wire::CacheStatsRequestT& request);

  // Of all the caches together.
  Tally total();

  uint64_t held_bytes() const override { return room_.held_bytes(); }
  void make_way(uint64_t bytes, Task done) override;

 private:
  Store(io::Scheduler& scheduler, io::Disk& disk, kv::Index& index, Options options);

  void start_gets();
  void answer_get(const wire::CacheGetRequestT& request, Callback<io::Reply> done);

  // In collection.cc.
  uint64_t allowance_bytes() const;
  void tick();
  void collect();
  void collect_soon();
  size_t collect_from(Shelf& shelf, size_t budget);

  io::Scheduler& scheduler_;
  io::Disk& disk_;
  const Options options_;
  Room room_;
  EntryIndex index_;
  Inventory inventory_;
  Uploads uploads_;
  Sweep sweep_;
  std::deque<std::pair<wire::CacheGetRequestT, Callback<io::Reply>>> waiting_gets_;
  size_t items_being_read_ = 0;
  // So that no count in the total ever falls.
  Tally of_dropped_caches_;
  // What files are waiting to reserve.
  uint64_t claimed_bytes_ = 0;
  std::vector<Task> claimants_;
  bool is_collection_due_ = false;
};

}  // namespace spate::kvcache
