#include "kvcache/couriers.h"

#include <cerrno>

namespace spate::kvcache {

Couriers::Couriers(const client::Options& options, const io::ClusterKey& key,
                   io::rdma::Fabric& fabric, client::RoutingSource& routing)
    : routing_(routing), couriers_(client::io_thread_count(options)) {
  for (auto& courier : couriers_) {
    courier = std::make_unique<Courier>();
    courier->network = io::make_network(courier->loop, key, fabric);
  }
}

Couriers::~Couriers() {
  for (const auto& courier : couriers_) courier->loop.stop();
}

void Couriers::send(NodeId node, io::Call call, Callback<io::Reply> done) {
  const bool is_stats = call.method == wire::Method::cache_stats;
  const bool reads = is_stats || call.method == wire::Method::cache_get;
  Courier& courier = *couriers_[is_stats ? 0 : turn_++ % couriers_.size()];
  courier.loop.dispatch([this, &courier, way = Way(node, reads ? io::Lane::read : io::Lane::write),
                         call = std::move(call), done = std::move(done)]() mutable {
    carry(courier, way, std::move(call), std::move(done));
  });
}

Result<std::string> Couriers::address_of(Way way, TimePoint now) {
  const cluster::RoutingPtr routing = routing_.routing();
  const wire::NodeRouteT* route = routing->node(way.first);
  if (route == nullptr || route->state != wire::NodeState::up) {
    return fail(EHOSTDOWN, "node {} is down", raw(way.first));
  }
  const std::lock_guard lock(mutex_);
  const auto shunned = shunned_until_.find(way);
  if (shunned != shunned_until_.end() && now < shunned->second) {
    return fail(ETIMEDOUT, "node {} at {} does not answer", raw(way.first), route->address);
  }
  return route->address;
}

void Couriers::carry(Courier& courier, Way way, io::Call call, Callback<io::Reply> done) {
  const TimePoint sent = courier.loop.now();
  const Result<std::string> address = address_of(way, sent);
  if (!address) {
    return courier.loop.post(
        [error = address.error(), done = std::move(done)]() mutable { done(fail(error)); });
  }
  auto on_reply = [this, &courier, way, sent,
                   done = std::move(done)](Result<io::Reply> reply) mutable {
    const int code = reply ? 0 : reply.error().code;
    if (code == ENOTCONN || code == ETIMEDOUT || code == EREMCHG) routing_.refresh_routing();
    if (code == ENOTCONN || code == ETIMEDOUT) {
      // A refused connection costs nothing to try again. A timeout is not paid twice before the
      // manager has called the node down.
      const TimePoint now = courier.loop.now();
      const std::lock_guard lock(mutex_);
      TimePoint& until = shunned_until_[way];
      until = std::max(until, now + std::min<Duration>(5 * (now - sent), 10s));
    }
    done(std::move(reply));
  };
  courier.network->call(*address, way.second, std::move(call), std::move(on_reply));
}

}  // namespace spate::kvcache
