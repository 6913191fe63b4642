#include "client/segment_loader.h"

#include <cerrno>

namespace spate::client {
namespace {

// A node answers within a few seconds, whether or not the load has ended.
constexpr Duration load_timeout = 6s;

}  // namespace

void SegmentLoader::load(const wire::LoadRequestT& request, ChainId chain,
                         Callback<uint64_t> done) {
  const auto [load, is_new] =
      loads_.try_emplace({request.inode, request.epoch, request.offset}, request, chain);
  load->second.waiting.push_back(std::move(done));
  if (is_new) send(load);
}

void SegmentLoader::send(Loads::iterator load) {
  const ChainId id = load->second.chain;
  const cluster::RoutingPtr routing = routing_.routing();
  if (routing->is_lost(id)) return finish(load, fail(EIO, "chain {} is lost", raw(id)));
  const wire::ChainT* chain = routing->chain(id);
  const wire::NodeRouteT* head =
      chain != nullptr ? routing->node(chain->members.front().node()) : nullptr;
  if (head == nullptr) return on_reply(load, fail(EREMCHG, "no replica serves chain {}", raw(id)));
  io::call(network_, head->address, io::Lane::control, load->second.request, load_timeout,
           std::bind_front(&SegmentLoader::on_reply, this, load));
}

void SegmentLoader::on_reply(Loads::iterator load, const Result<wire::LoadReplyT>& reply) {
  if (reply) return reply->is_done ? finish(load, reply->fetched_bytes) : send(load);
  if (!io::is_transient(reply.error())) return finish(load, fail(for_application(reply.error())));
  routing_.refresh_routing();
  std::optional<Retry>& retry = load->second.retry;
  if (!retry) retry.emplace(scheduler_.now(), deadline_);
  const Result<Duration> pause = retry->pause_after(reply.error(), scheduler_.now(), random_);
  if (!pause) return finish(load, fail(pause.error()));
  scheduler_.post_after(*pause, [this, load] { send(load); });
}

void SegmentLoader::finish(Loads::iterator load, const Result<uint64_t>& outcome) {
  auto ended = loads_.extract(load);
  for (Callback<uint64_t>& done : ended.mapped().waiting) done(outcome);
}

}  // namespace spate::client
