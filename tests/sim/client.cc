#include "sim/client.h"

#include "sim/cluster.h"

namespace spate::sim {
namespace {

constexpr Duration poll_interval = 1s;
constexpr Duration poll_timeout = 1s;
constexpr Duration min_refresh_interval = 200ms;

}  // namespace

Client::Client(World& world, Network& network, std::string name, Duration deadline)
    : process(world, std::move(name)), world_(world), network_(network), deadline_(deadline) {
  start();
}

void Client::start() {
  if (is_running()) return;
  routing_ = std::make_shared<cluster::Routing>();
  refreshing_ = false;
  caller_ = network_.connect(process);
  reader =
      std::make_unique<client::ChunkReader>(process, *caller_, *this, world_.draw(), deadline_);
  writer = std::make_unique<client::ChunkWriter>(process, *caller_, *this,
                                                 ClientId{world_.draw() | 1}, deadline_);
  mapper =
      std::make_unique<client::ChunkMapper>(process, *caller_, *this, world_.draw(), deadline_);
  keep_polling();
  if (on_start) on_start();
}

void Client::crash() {
  world_.trace("{} crashes", process.name());
  process.crash();
  reader.reset();
  writer.reset();
  mapper.reset();
  caller_.reset();
  reads_under_way = 0;
  writes_under_way = 0;
}

void Client::keep_polling() {
  refresh_routing();
  process.post_after(poll_interval, [this] { keep_polling(); });
}

void Client::refresh_routing() {
  if (std::exchange(refreshing_, true)) return;
  wire::RoutingRequestT request;
  request.known = routing_->version();
  io::call(*caller_, manager_address, io::Lane::control, request, poll_timeout,
           [this](Result<wire::RoutingReplyT> reply) {
             if (reply && reply->routing && reply->routing->version > routing_->version()) {
               routing_ = std::make_shared<cluster::Routing>(std::move(*reply->routing));
             }
             process.post_after(min_refresh_interval, [this] { refreshing_ = false; });
           });
}

}  // namespace spate::sim
