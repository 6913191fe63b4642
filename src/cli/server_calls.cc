#include "cli/server_calls.h"

#include <algorithm>
#include <thread>

#include "io/network.h"

namespace spate::cli {
namespace {

constexpr Duration meta_timeout = 15s;
constexpr Duration meta_control_timeout = 4s;
constexpr Duration retry_delay = 200ms;

}  // namespace

ServerCalls::ServerCalls(const client::Options& options, io::ClusterKey key)
    : deadline_(options.deadline),
      servers_(options.meta_addresses),
      network_(io::make_tcp_network(loop_, std::move(key))) {}

ServerCalls::~ServerCalls() { loop_.stop(); }

std::future<Result<io::Reply>> ServerCalls::start(const std::string& address, io::Lane lane,
                                                  io::Call call) {
  std::promise<Result<io::Reply>> promise;
  std::future<Result<io::Reply>> future = promise.get_future();
  Callback<io::Reply> done = [promise = std::move(promise)](Result<io::Reply> reply) mutable {
    promise.set_value(std::move(reply));
  };
  loop_.post([this, address, lane, call = std::move(call), done = std::move(done)]() mutable {
    network_->call(address, lane, std::move(call), std::move(done));
  });
  return future;
}

Result<io::Reply> ServerCalls::send_to_meta(io::Lane lane, io::Call call) {
  const TimePoint deadline = loop_.now() + deadline_;
  call.timeout =
      std::min(lane == io::Lane::control ? meta_control_timeout : meta_timeout, deadline_);
  while (true) {
    std::unique_lock lock(mutex_);
    const std::string address = servers_.current();
    lock.unlock();
    Result<io::Reply> reply = start(address, lane, call).get();
    if (reply) return reply;
    lock.lock();
    const Error error = servers_.on_failure(address, std::move(reply).error(), loop_.now());
    lock.unlock();
    if (!io::is_transient(error) || loop_.now() >= deadline) return fail(error);
    std::this_thread::sleep_for(retry_delay);
  }
}

Result<cluster::RoutingPtr> ServerCalls::fetch_routing() {
  wire::RoutingReplyT reply = SPATE_TRY(call_meta(wire::RoutingRequestT{}, io::Lane::control));
  if (!reply.routing) return std::make_shared<cluster::Routing>();
  cluster::RoutingPtr routing = std::make_shared<cluster::Routing>(std::move(*reply.routing));
  const std::lock_guard lock(mutex_);
  servers_.learn(*routing, loop_.now());
  return routing;
}

}  // namespace spate::cli
