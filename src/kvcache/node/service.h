// The cache procedures of one disk. It has the disk's store opened once there is a cache, and lets
// a request through only under a lease and the placement that the client has. It belongs to one
// Scheduler.
#pragma once

#include "cluster/routing.h"
#include "kvcache/node/store.h"

namespace spate::kvcache {

class Service final : public io::Lodger {
 public:
  // Opens the store without blocking, and calls back on the scheduler. After a failure it is tried
  // again, now and then.
  using Opener = std::function<void(Callback<Store*>)>;

  Service(io::Scheduler& scheduler, Opener opener)
      : scheduler_(scheduler), opener_(std::move(opener)) {}

  // For a disk that held caches before, whose space must be seen to even if they are gone.
  void open_old_store(uint64_t held_bytes);
  // The disk serves until `lease_end`, by its Scheduler's clock.
  void renew(cluster::RoutingPtr routing, TimePoint lease_end);
  // Calls back with the store, which may be used for the target inside the callback.
  void admit(const wire::CacheTarget& target, bool changes_values, Callback<Store*> done);
  std::map<std::string, uint64_t> counters();

  uint64_t held_bytes() const override;
  void make_way(uint64_t bytes, Task done) override;

 private:
  void open_store();
  // Whether a moment may change the answer: a client can hear of a cache before the disk does.
  bool is_behind(const wire::CacheTarget& target) const;
  Result<Store*> check(const wire::CacheTarget& target, bool changes_values) const;
  void admit_by(TimePoint deadline, const wire::CacheTarget& target, bool changes_values,
                Callback<Store*> done);

  io::Scheduler& scheduler_;
  const Opener opener_;
  cluster::RoutingPtr routing_ = std::make_shared<cluster::Routing>();
  TimePoint lease_end_ = TimePoint::min();
  Store* store_ = nullptr;
  std::optional<TimePoint> opening_since_;
  uint64_t held_at_start_bytes_ = 0;
  std::optional<Error> open_failure_;
  TimePoint next_opening_ = TimePoint::min();
};

}  // namespace spate::kvcache
