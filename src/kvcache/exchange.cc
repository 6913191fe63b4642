#include "kvcache/exchange.h"

#include <cerrno>

namespace spate::kvcache {
namespace {

constexpr size_t window_bytes = 128 * mib;
// What even the smallest request counts for, which bounds their number.
constexpr size_t min_cost_bytes = 32 * kib;

}  // namespace

Exchange::Exchange(Couriers& couriers, cluster::RoutingPtr routing, const wire::CacheT& cache,
                   Duration timeout, const Abandoned* abandoned)
    : couriers_(couriers),
      routing_(std::move(routing)),
      cache_(cache),
      timeout_(timeout),
      abandoned_(abandoned) {}

Exchange::~Exchange() {
  while (in_flight_bytes_ > 0) await_arrival();
}

void Exchange::start(NodeId node, io::Call call, Callback<io::Reply> done) {
  while (in_flight_bytes_ >= window_bytes) handle_arrival();
  if (abandoned_ != nullptr && *abandoned_) return done(fail(ECANCELED, "it was interrupted"));
  size_t cost_bytes = min_cost_bytes + call.payload.size();
  for (const Buffer& buffer : call.landing) cost_bytes += buffer.size();
  couriers_.send(node, std::move(call),
                 [this, cost_bytes, done = std::move(done)](Result<io::Reply> reply) mutable {
                   // Under the lock, since the caller may destroy all this as soon as it is free.
                   const std::lock_guard lock(mutex_);
                   arrivals_.push_back({cost_bytes, std::move(reply), std::move(done)});
                   arrived_.notify_one();
                 });
  in_flight_bytes_ += cost_bytes;
}

void Exchange::finish() {
  while (in_flight_bytes_ > 0) handle_arrival();
}

Exchange::Arrival Exchange::await_arrival() {
  std::unique_lock lock(mutex_);
  arrived_.wait(lock, [this] { return !arrivals_.empty(); });
  Arrival arrival = std::move(arrivals_.front());
  arrivals_.pop_front();
  in_flight_bytes_ -= arrival.cost_bytes;
  return arrival;
}

void Exchange::handle_arrival() {
  Arrival arrival = await_arrival();
  arrival.done(std::move(arrival.reply));
}

}  // namespace spate::kvcache
