#include "server/node_transport.h"

#include <fmt/format.h>

#include "base/log.h"
#include "io/rdma/fabric.h"

namespace spate::server {

NodeTransport::NodeTransport() = default;
NodeTransport::~NodeTransport() = default;

Result<> NodeTransport::start(io::TransportOptions options, io::Server& listener) {
  listener_ = &listener;
  const bool is_required = options.mode == io::TransportMode::rdma;
  const bool is_asked_for = is_required || !options.devices.empty() || !options.has_real_devices();
  if (options.mode == io::TransportMode::automatic && listener.is_local() && !is_asked_for) {
    problem_ = "it serves on loopback alone";
    return {};
  }
  const bool is_declined = options.mode == io::TransportMode::tcp;
  options.may_fall_back = true;
  auto fabric = std::make_unique<io::rdma::Fabric>(std::move(options));
  const bool has_hardware = fabric->check_usable().has_value();
  const Result<> offered = listener.offer_rdma(*fabric);
  if (offered) {
    log::info("offering RDMA on {}", fmt::join(listener.transport().devices, ", "));
    fabric_ = std::move(fabric);
    return {};
  }
  if (is_required) return fail_about("the transport is set to rdma", offered.error());
  problem_ = offered.error().message;
  needs_attention_ = !is_declined && (has_hardware || is_asked_for);
  if (needs_attention_) log::warning("using TCP instead of RDMA: {}", problem_);
  return {};
}

std::unique_ptr<io::Network> NodeTransport::make_network(io::EventLoop& loop,
                                                         const io::ClusterKey& key) {
  return fabric_ ? io::make_network(loop, key, *fabric_) : io::make_tcp_network(loop, key);
}

chain::TransportStatus NodeTransport::status() const {
  chain::TransportStatus status{listener_->transport(), listener_->traffic().counters()};
  if (!fabric_) {
    status.report.problem = problem_;
    status.report.needs_attention = needs_attention_;
  }
  return status;
}

}  // namespace spate::server
