// Blocking calls to a cluster's servers, for commands that need no client and no lease.
// Thread-safe.
#pragma once

#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "client/options.h"
#include "cluster/meta_servers.h"
#include "io/cluster_key.h"
#include "io/event_loop.h"
#include "io/rpc.h"

namespace spate::cli {

class ServerCalls {
 public:
  template <class Request>
  struct Addressed {
    std::string address;
    Request request;
  };

  ServerCalls(const client::Options& options, io::ClusterKey key);
  ~ServerCalls();

  // These wait out an outage, up to the deadline. They keep to one meta server while it answers.
  template <class Request>
  Result<wire::ReplyTo<Request>> call_meta(const Request& request,
                                           io::Lane lane = io::Lane::metadata) {
    const io::Reply reply = SPATE_TRY(send_to_meta(lane, io::make_call(request, {})));
    return wire::decode<wire::ReplyTo<Request>>(reply.message.span());
  }
  Result<cluster::RoutingPtr> fetch_routing();

  // Sends them all at once, and each only once. The replies are in the same order.
  template <class Request>
  std::vector<Result<wire::ReplyTo<Request>>> call_all(const std::vector<Addressed<Request>>& calls,
                                                       io::Lane lane, Duration timeout) {
    std::vector<std::future<Result<io::Reply>>> under_way;
    under_way.reserve(calls.size());
    for (const auto& [address, request] : calls) {
      under_way.push_back(start(address, lane, io::make_call(request, timeout)));
    }
    std::vector<Result<wire::ReplyTo<Request>>> replies;
    for (auto& call : under_way) {
      const Result<io::Reply> reply = call.get();
      replies.push_back(reply ? wire::decode<wire::ReplyTo<Request>>(reply->message.span())
                              : fail(reply.error()));
    }
    return replies;
  }

 private:
  std::future<Result<io::Reply>> start(const std::string& address, io::Lane lane, io::Call call);
  Result<io::Reply> send_to_meta(io::Lane lane, io::Call call);

  const Duration deadline_;
  std::mutex mutex_;
  cluster::MetaServers servers_;
  io::EventLoop loop_{"spate-calls"};
  std::unique_ptr<io::Network> network_;
};

}  // namespace spate::cli
