#include "cli/fsck_cluster.h"

#include <algorithm>
#include <cerrno>
#include <thread>

#include "io/tcp_network.h"

namespace spate::cli {
namespace {

constexpr Duration meta_timeout = 15s;
constexpr Duration retry_delay = 200ms;

}  // namespace

FsckCluster::FsckCluster(client::Options options, io::ClusterKey key)
    : options_(std::move(options)), network_(io::make_tcp_network(loop_, std::move(key))) {}

FsckCluster::~FsckCluster() { loop_.stop(); }

std::future<Result<io::Reply>> FsckCluster::start(const std::string& address, io::Lane lane,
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

template <class Request>
Result<wire::ReplyTo<Request>> FsckCluster::call_meta(const Request& request, io::Lane lane) {
  const TimePoint deadline = loop_.now() + options_.deadline;
  const Duration timeout = std::min(meta_timeout, options_.deadline);
  while (true) {
    size_t position = meta_position_;
    const std::string& address = options_.meta_addresses[position % options_.meta_addresses.size()];
    auto reply = std::move(call_all<Request>({{address, request}}, lane, timeout).front());
    if (reply || !io::is_transient(reply.error()) || loop_.now() >= deadline) return reply;
    meta_position_.compare_exchange_strong(position, position + 1);
    std::this_thread::sleep_for(retry_delay);
  }
}

Result<cluster::RoutingPtr> FsckCluster::fetch_routing() {
  wire::RoutingReplyT reply = SPATE_TRY(call_meta(wire::RoutingRequestT{}, io::Lane::control));
  if (!reply.routing) return std::make_shared<cluster::Routing>();
  return std::make_shared<cluster::Routing>(std::move(*reply.routing));
}

Result<wire::AuditReplyT> FsckCluster::serve(const wire::AuditRequestT& request) {
  return call_meta(request, io::Lane::metadata);
}

Result<wire::LinksReplyT> FsckCluster::serve(const wire::LinksRequestT& request) {
  return call_meta(request, io::Lane::metadata);
}

Result<wire::NamesReplyT> FsckCluster::serve(const wire::NamesRequestT& request) {
  return call_meta(request, io::Lane::metadata);
}

Result<wire::InspectReplyT> FsckCluster::serve(const wire::InspectRequestT& request) {
  wire::InspectReplyT reply = SPATE_TRY(call_meta(request, io::Lane::metadata));
  if (reply.inodes.size() == request.inodes.size()) return reply;
  return fail(EPROTO, "a meta server described {} inodes when asked for {}", reply.inodes.size(),
              request.inodes.size());
}

}  // namespace spate::cli
