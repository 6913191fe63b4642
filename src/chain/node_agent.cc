#include "chain/node_agent.h"

#include "base/log.h"
#include "cluster/recollection.h"

namespace spate::chain {
namespace {

// Short enough that one lost heartbeat does not cost the lease.
constexpr Duration heartbeat_timeout = 1s;
// After new routing, and until there are chains, the manager waits to hear back. After a failure,
// another meta server may answer before the lease is over.
constexpr Duration eager_interval = 50ms;

}  // namespace

NodeAgent::NodeAgent(io::Scheduler& scheduler, io::Network& network, Options options,
                     std::vector<Disk> disks)
    : scheduler_(scheduler),
      network_(network),
      options_(std::move(options)),
      disks_(std::move(disks)),
      remembered_(options_.remembered ? options_.remembered : routing_),
      servers_(options_.meta_addresses) {
  scheduler_.post([this] { send_heartbeat(); });
}

wire::HeartbeatRequestT NodeAgent::make_heartbeat() const {
  wire::HeartbeatRequestT request;
  request.address = options_.address;
  request.pid = options_.pid;
  request.rack = options_.rack;
  request.known = routing_->version();
  request.remembered_version = remembered_->version();
  if (sends_remembered_)
    request.remembered = std::make_unique<wire::RoutingT>(remembered_->message());
  std::map<std::string, uint64_t> totals;
  if (options_.transport) {
    TransportStatus status = options_.transport();
    request.transport = std::make_unique<wire::TransportReportT>(std::move(status.report));
    totals = std::move(status.counters);
  }
  for (const Disk& disk : disks_) {
    DiskStatus status = disk.status();
    if (status.report.fault.empty())
      request.known = std::min(request.known, status.routing_version);
    for (const auto& [name, value] : status.counters) totals[name] += value;
    request.disks.push_back(std::make_unique<wire::DiskReportT>(std::move(status.report)));
  }
  for (const auto& [name, value] : totals) {
    wire::CounterT& counter = *request.counters.emplace_back(std::make_unique<wire::CounterT>());
    counter.name = name;
    counter.value = value;
  }
  return request;
}

void NodeAgent::send_heartbeat() {
  const std::string address = servers_.current();
  const TimePoint sent = scheduler_.now();
  wire::HeartbeatRequestT request = make_heartbeat();
  io::Call call = io::make_call(request, heartbeat_timeout * (in_touch_ == true ? 1 : 2));

  auto on_reply = [this, address, sent,
                   request = std::move(request)](Result<wire::HeartbeatReplyT> reply) {
    const RoutingVersion before = routing_->version();
    const Result<> applied = reply ? apply(request, sent, *std::move(reply)) : fail(reply.error());
    sends_remembered_ = !applied && applied.error().code == ENOMSG;
    if (!applied) {
      const Error error = servers_.on_failure(address, applied.error(), scheduler_.now());
      // Once a member, a node keeps trying whatever the manager says or suffers, short of removal.
      const bool may_pass = io::is_transient(error) || sends_remembered_;
      if (before == RoutingVersion::none ? !may_pass : error.code == EIDRM) {
        return options_.on_refused(error);
      }
      if (in_touch_ != false) log::warning("no lease from the manager: {}", error.message);
    }
    in_touch_ = applied.has_value();
    const bool eager = routing_->version() != before || routing_->message().chains.empty() ||
                       (!applied && servers_.size() > 1);
    const TimePoint next = sent + (eager ? eager_interval : wire::heartbeat_interval);
    scheduler_.post_after(std::max(next - scheduler_.now(), Duration(5ms)),
                          [this] { send_heartbeat(); });
  };
  network_.call(address, io::Lane::control, std::move(call),
                io::decoding<wire::HeartbeatReplyT>(std::move(on_reply)));
}

Result<> NodeAgent::apply(const wire::HeartbeatRequestT& request, TimePoint sent,
                          wire::HeartbeatReplyT reply) {
  const cluster::RoutingPtr offered =
      reply.routing ? std::make_shared<cluster::Routing>(std::move(*reply.routing)) : routing_;
  if (reply.routing && cluster::goes_back_on(*offered, remembered_->message())) {
    return fail(ENOMSG, "its chains are older than those that this node has served");
  }
  // A disk is labelled before it can get any data.
  for (size_t i = 0; i < disks_.size(); ++i) {
    if (request.disks[i]->cluster == ClusterId::none) SPATE_TRY(disks_[i].join(reply.cluster));
  }
  if (in_touch_ != true) {
    log::info("serving on {} as node {} of cluster {:016x}", options_.address, raw(reply.node),
              raw(reply.cluster));
  }
  if (offered->version() > routing_->version()) {
    remembered_ = routing_ = offered;
    servers_.learn(*routing_, scheduler_.now());
  }
  for (size_t i = 0; i < disks_.size(); ++i) {
    const bool leased = request.disks[i]->fault.empty();
    disks_[i].renew(routing_, leased ? sent + wire::node_lease : TimePoint::min());
  }
  return {};
}

}  // namespace spate::chain
