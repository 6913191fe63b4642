// The requests of one blocking call on a cache, under one version of the routing. A bounded window
// of them is in flight. Replies are handled on the caller's thread, which so takes the checksums
// off the network's.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "cluster/routing.h"
#include "kvcache/couriers.h"
#include "kvcache/placement.h"

namespace spate::kvcache {

// Set once nobody waits for the outcome, so that no more need be sent.
using Abandoned = std::atomic<bool>;

class Exchange {
 public:
  // `cache` is one of the routing's. `abandoned` may be null.
  Exchange(Couriers& couriers, cluster::RoutingPtr routing, const wire::CacheT& cache,
           Duration timeout, const Abandoned* abandoned);
  // Waits until the network has let go of every buffer.
  ~Exchange();

  const wire::CacheT& cache() const { return cache_; }
  std::span<const wire::CacheDisk> disks() const { return routing_->caches().disks; }
  std::vector<uint32_t> owners(const wire::KeyDigest& key) const {
    return owners_of(key, disks(), cache_.replicas);
  }

  // `disk` is a position in disks(). `done` runs inside a later send() or finish(), and must not
  // call either.
  template <class Request>
  void send(uint32_t disk, Request request, Callback<wire::ReplyTo<Request>> done,
            Buffer payload = {}, std::vector<Buffer> landing = {}) {
    request.target = {disks()[disk].disk(), cache_.id, routing_->caches().placement};
    io::Call call = io::make_call(request, timeout_, std::move(payload));
    call.landing = std::move(landing);
    start(disks()[disk].node(), std::move(call), io::decoding(std::move(done)));
  }

  void finish();

 private:
  struct Arrival {
    size_t cost_bytes;
    Result<io::Reply> reply;
    Callback<io::Reply> done;
  };

  void start(NodeId node, io::Call call, Callback<io::Reply> done);
  Arrival await_arrival();
  void handle_arrival();

  Couriers& couriers_;
  const cluster::RoutingPtr routing_;
  const wire::CacheT& cache_;
  const Duration timeout_;
  const Abandoned* const abandoned_;
  size_t in_flight_bytes_ = 0;

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Arrival> arrivals_;
};

}  // namespace spate::kvcache
