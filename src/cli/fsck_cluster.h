// How fsck reaches a cluster: blocking calls to its meta servers and to single replicas.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "client/options.h"
#include "cluster/routing.h"
#include "io/cluster_key.h"
#include "io/event_loop.h"
#include "io/rpc.h"
#include "meta/auditor.h"

namespace spate::cli {

// Thread-safe.
class FsckCluster final : public meta::Auditor {
 public:
  template <class Request>
  struct Addressed {
    std::string address;
    Request request;
  };

  FsckCluster(client::Options options, io::ClusterKey key);
  ~FsckCluster() override;

  // These wait out an outage, up to the deadline.
  Result<cluster::RoutingPtr> fetch_routing();
  Result<wire::AuditReplyT> serve(const wire::AuditRequestT& request) override;
  Result<wire::LinksReplyT> serve(const wire::LinksRequestT& request) override;
  Result<wire::NamesReplyT> serve(const wire::NamesRequestT& request) override;
  Result<wire::InspectReplyT> serve(const wire::InspectRequestT& request) override;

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
  template <class Request>
  Result<wire::ReplyTo<Request>> call_meta(const Request& request, io::Lane lane);

  const client::Options options_;
  std::atomic<size_t> meta_position_ = 0;
  io::EventLoop loop_{"fsck-io"};
  std::unique_ptr<io::Network> network_;
};

}  // namespace spate::cli
