#include "client/chunk_mapper.h"

namespace spate::client {
namespace {

constexpr Duration map_timeout = 3s;

std::vector<wire::ChainMember> untried_replicas(const cluster::Routing& routing, ChainId id,
                                                const std::set<DiskId>& tried) {
  const wire::ChainT* chain = routing.chain(id);
  if (chain == nullptr) return {};
  std::vector<wire::ChainMember> members = chain->members;
  std::erase_if(members, [&](const wire::ChainMember& member) {
    return member.state() != wire::ReplicaState::serving || tried.contains(member.disk()) ||
           routing.node(member.node()) == nullptr;
  });
  return members;
}

}  // namespace

ChunkMapper::ChunkMapper(io::Scheduler& scheduler, io::Network& network, RoutingSource& routing,
                         uint64_t seed, Duration deadline)
    : scheduler_(scheduler),
      network_(network),
      routing_(routing),
      deadline_(deadline),
      random_(seed) {}

void ChunkMapper::map(wire::MapRequestT request, Callback<wire::MapReplyT> done) {
  send({.request = std::move(request),
        .done = std::move(done),
        .retry = Retry(scheduler_.now(), deadline_)});
}

void ChunkMapper::send(Attempt attempt) {
  const cluster::RoutingPtr routing = routing_.routing();
  const ChainId chain = attempt.request.chain;
  if (routing->is_lost(chain)) {
    return attempt.done(fail(EIO, "chain {} is lost, with its last replica", raw(chain)));
  }
  const std::vector<wire::ChainMember> members = untried_replicas(*routing, chain, attempt.tried);
  if (members.empty()) return pause(std::move(attempt));

  const wire::ChainMember& member = members[random_.below(members.size())];
  attempt.tried.insert(member.disk());
  attempt.request.disk = member.disk();
  attempt.request.chain_version = routing->chain(chain)->version;
  io::Call call =
      io::make_call(attempt.request, attempt.retry.attempt_timeout(scheduler_.now(), map_timeout));
  network_.call(routing->node(member.node())->address, io::Lane::read, std::move(call),
                io::decoding<wire::MapReplyT>(
                    [this, attempt = std::move(attempt)](Result<wire::MapReplyT> reply) mutable {
                      on_reply(std::move(attempt), std::move(reply));
                    }));
}

void ChunkMapper::on_reply(Attempt attempt, Result<wire::MapReplyT> reply) {
  if (reply || reply.error().code == ESTALE) return attempt.done(std::move(reply));
  attempt.last_failure = reply.error();
  if (io::is_transient(reply.error())) {
    attempt.transient = reply.error();
    routing_.refresh_routing();
  }
  send(std::move(attempt));
}

void ChunkMapper::pause(Attempt attempt) {
  if (attempt.tried.empty()) {
    attempt.transient = {EREMCHG,
                         fmt::format("no replica serves chain {}", raw(attempt.request.chain))};
    routing_.refresh_routing();
  }
  if (!attempt.transient) {
    return attempt.done(fail(EIO, "no replica can be read: {}", attempt.last_failure.message));
  }
  const Result<Duration> delay =
      attempt.retry.pause_after(*attempt.transient, scheduler_.now(), random_);
  if (!delay) return attempt.done(fail(delay.error()));
  attempt.tried.clear();
  attempt.transient.reset();
  scheduler_.post_after(
      *delay, [this, attempt = std::move(attempt)]() mutable { send(std::move(attempt)); });
}

}  // namespace spate::client
