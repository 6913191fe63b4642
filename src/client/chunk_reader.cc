#include "client/chunk_reader.h"

#include "base/log.h"

namespace spate::client {
namespace {

// A reply waits for its slowest read, so batches are kept small enough to overlap one another.
constexpr size_t max_batch_reads = 64;
constexpr size_t max_batch_bytes = 1 * mib;
constexpr Duration read_timeout = 3s;
constexpr Duration avoid_failed_node = 2s;
// A node is slow if a batch took this long, and this many times what its load would take another.
constexpr Duration slow_batch = 20ms;
constexpr double slow_factor = 8;
constexpr Duration measurement_lifetime = 10s;

size_t cost_of(const ChunkRead& read) { return 16 * kib + read.into.size(); }

uint32_t serving_positions(const wire::ChainT& chain) {
  uint32_t positions = 0;
  for (size_t i = 0; i < std::min<size_t>(chain.members.size(), 32); ++i) {
    if (chain.members[i].state() == wire::ReplicaState::serving) positions |= 1U << i;
  }
  return positions;
}

Result<wire::ReadReplyT> decode_reply(const Result<io::Reply>& reply, size_t reads) {
  if (!reply) return fail(reply.error());
  if (reply->segments.size() != reads) return fail(EPROTO, "malformed reply to a batch of reads");
  return wire::decode<wire::ReadReplyT>(reply->message.span());
}

}  // namespace

ChunkReader::ChunkReader(io::Scheduler& scheduler, io::Network& network, RoutingSource& routing,
                         uint64_t seed, Duration deadline)
    : scheduler_(scheduler),
      network_(network),
      routing_(routing),
      deadline_(deadline),
      random_(seed) {}

void ChunkReader::read(std::vector<ChunkRead> reads) {
  const cluster::RoutingPtr routing = routing_.routing();
  const Retry retry(scheduler_.now(), deadline_);
  for (ChunkRead& read : reads) route(*routing, {.read = std::move(read), .retry = retry});
}

void ChunkReader::add_traffic_to(TrafficByNode& traffic) const {
  for (const auto& [id, node] : nodes_) traffic[id].read_bytes += node.read_bytes;
}

std::optional<size_t> ChunkReader::choose_replica(const cluster::Routing& routing,
                                                  const wire::ChainT& chain, uint32_t excluded) {
  const uint32_t candidates = serving_positions(chain) & ~excluded;
  if (candidates == 0) return std::nullopt;
  const size_t count = std::bit_width(candidates);
  const size_t first = random_.below(count);  // Ties go to any replica alike.
  const TimePoint now = scheduler_.now();
  std::optional<size_t> best;
  std::pair<bool, size_t> best_rank;
  for (size_t step = 0; step < count; ++step) {
    const size_t position = (first + step) % count;
    if ((candidates >> position & 1) == 0) continue;
    const NodeId id = chain.members[position].node();
    const wire::NodeRouteT* route = routing.node(id);
    const Node& node = nodes_[id];
    const bool suspect =
        route == nullptr || route->state != wire::NodeState::up || now < node.avoid_until;
    if (const std::pair rank(suspect, node.load); !best || rank < best_rank) {
      best = position;
      best_rank = rank;
    }
  }
  return best;
}

void ChunkReader::route(const cluster::Routing& routing, Attempt attempt) {
  const wire::ChunkKey key = attempt.read.key;
  if (routing.is_lost(key.chain())) {
    return scheduler_.post([key, done = std::move(attempt.read.done)]() mutable {
      done(fail(EIO, "{} is lost, with the last replica of its chain", describe(key)));
    });
  }
  const wire::ChainT* chain = routing.chain(key.chain());
  if (chain != nullptr && chain->version != attempt.item.chain_version()) {
    attempt.asked = attempt.tried = attempt.broken = 0;
  }
  const std::optional<size_t> position =
      chain != nullptr ? choose_replica(routing, *chain, attempt.tried) : std::nullopt;
  if (!position) {
    return on_failure(std::move(attempt), {EREMCHG, "no replica serves " + describe(key)});
  }
  const wire::ChainMember& member = chain->members[*position];
  attempt.asked = 1U << *position;
  attempt.item = {member.disk(),
                  chain->version,
                  key.chain(),
                  key.index(),
                  0,
                  attempt.read.offset,
                  static_cast<uint32_t>(attempt.read.into.size())};

  Node& node = nodes_[member.node()];
  if (node.batch.size() == max_batch_reads ||
      node.batch_bytes + attempt.read.into.size() > max_batch_bytes) {
    send_batch(member.node(), node);
  }
  if (node.batch.empty()) with_batches_.push_back(member.node());
  node.load += cost_of(attempt.read);
  node.batch_bytes += attempt.read.into.size();
  node.batch.push_back(std::move(attempt));
  if (!std::exchange(send_posted_, true)) scheduler_.post([this] { send_batches(); });
}

void ChunkReader::send_batches() {
  send_posted_ = false;
  for (const NodeId id : std::exchange(with_batches_, {})) send_batch(id, nodes_[id]);
}

void ChunkReader::send_batch(NodeId id, Node& node) {
  std::vector<Attempt> batch = std::exchange(node.batch, {});
  node.batch_bytes = 0;
  if (batch.empty()) return;
  const cluster::RoutingPtr routing = routing_.routing();
  const wire::NodeRouteT* route = routing->node(id);
  if (route == nullptr) {
    return scheduler_.post([this, id, batch = std::move(batch)]() mutable {
      on_reply(id, std::move(batch), fail(EREMCHG, "node {} has no address", raw(id)));
    });
  }

  wire::ReadRequestT request;
  std::vector<Buffer> landing;
  request.items.reserve(batch.size());
  landing.reserve(batch.size());
  const wire::GrantT* last_grant = nullptr;
  for (Attempt& attempt : batch) {
    if (std::exchange(last_grant, attempt.read.grant.get()) != attempt.read.grant.get()) {
      request.grants.push_back(std::make_unique<wire::GrantT>(*last_grant));
    }
    attempt.item.mutate_grant(request.grants.size() - 1);
    request.items.push_back(attempt.item);
    landing.push_back(attempt.read.into);
  }
  io::Call call =
      io::make_call(request, batch.front().retry.attempt_timeout(scheduler_.now(), read_timeout));
  call.landing = std::move(landing);
  network_.call(route->address, io::Lane::read, std::move(call),
                [this, id, &node, load = node.load, sent = scheduler_.now(),
                 batch = std::move(batch)](Result<io::Reply> reply) mutable {
                  if (reply) note_speed(node, scheduler_.now() - sent, load);
                  on_reply(id, std::move(batch), reply);
                });
}

// Under load, a slow node's backlog turns reads away by itself. This is for one read at a time. A
// node is avoided for twenty times the delay that it caused, so trying it again costs little.
void ChunkReader::note_speed(Node& node, Duration taken, size_t load) {
  const TimePoint now = scheduler_.now();
  const double sample = to_seconds(taken) / static_cast<double>(load);
  const bool is_known = now - node.measured_at < measurement_lifetime;
  node.seconds_per_cost = is_known ? (node.seconds_per_cost + sample) / 2 : sample;
  node.measured_at = now;
  if (taken < slow_batch) return;
  const bool is_outlier = std::ranges::any_of(nodes_, [&](const auto& entry) {
    const Node& other = entry.second;
    return now - other.measured_at < measurement_lifetime &&
           other.seconds_per_cost * slow_factor < node.seconds_per_cost;
  });
  if (is_outlier) node.avoid_until = now + std::min(20 * taken, measurement_lifetime);
}

// The node sent its stored bytes unverified, so it does not know yet.
void ChunkReader::report_damage(NodeId id, const Attempt& attempt) {
  const cluster::RoutingPtr routing = routing_.routing();
  const wire::NodeRouteT* route = routing->node(id);
  if (route == nullptr) return;
  wire::VerifyRequestT request;
  request.disk = attempt.item.disk();
  request.key = attempt.read.key;
  request.grant = std::make_unique<wire::GrantT>(*attempt.read.grant);
  io::call(network_, route->address, io::Lane::write, request, 10 * read_timeout, [](auto) {});
}

void ChunkReader::on_reply(NodeId id, std::vector<Attempt> batch, const Result<io::Reply>& reply) {
  Node& node = nodes_[id];
  for (const Attempt& attempt : batch) node.load -= cost_of(attempt.read);
  const Result<wire::ReadReplyT> message = decode_reply(reply, batch.size());
  if (!message) {
    node.avoid_until = scheduler_.now() + avoid_failed_node;
    for (Attempt& attempt : batch) on_failure(std::move(attempt), message.error());
    return;
  }

  std::span<const uint32_t> checksums = message->checksums;
  for (size_t i = 0; i < batch.size(); ++i) {
    const ChunkRead& read = batch[i].read;
    const Buffer& bytes = reply->segments[i];
    const size_t blocks = std::min(blocks_touched(read.offset, bytes.size()), checksums.size());
    const auto failure = std::ranges::find_if(message->failures,
                                              [i](const auto& entry) { return entry->item == i; });
    if (failure != message->failures.end()) {
      on_failure(std::move(batch[i]),
                 {(*failure)->code, fmt::format("node {}: {}", raw(id), (*failure)->message)});
    } else if (!checksums_match(checksum_salt(read.key), read.offset, bytes.span(),
                                checksums.first(blocks))) {
      const Error error{
          EBADMSG, fmt::format("{} from node {} fails its checksum", describe(read.key), raw(id))};
      log::warning("{}", error.message);
      report_damage(id, batch[i]);
      on_failure(std::move(batch[i]), error);
    } else {
      node.read_bytes += bytes.size();
      std::exchange(batch[i].read.done, nullptr)(bytes.size());
    }
    checksums = checksums.subspan(blocks);
  }
}

void ChunkReader::on_failure(Attempt attempt, const Error& error) {
  if (error.code == ESTALE) return attempt.read.done(fail(error));
  const bool transient = io::is_transient(error);
  if (transient) routing_.refresh_routing();
  attempt.tried |= attempt.asked;
  if (!transient) attempt.broken |= attempt.asked;

  const cluster::RoutingPtr routing = routing_.routing();
  const wire::ChainT* chain = routing->chain(attempt.read.key.chain());
  const uint32_t serving = chain != nullptr ? serving_positions(*chain) : 0;
  const bool has_changed =
      chain != nullptr && attempt.asked != 0 && chain->version != attempt.item.chain_version();
  if (has_changed || (serving & ~attempt.tried) != 0) return route(*routing, std::move(attempt));
  if (serving != 0 && (serving & ~attempt.broken) == 0) {
    return attempt.read.done(fail(EIO, "no replica can be read: {}", error.message));
  }

  const Result<Duration> pause = attempt.retry.pause_after(error, scheduler_.now(), random_);
  if (!pause) return attempt.read.done(fail(pause.error()));
  attempt.tried = 0;
  attempt.asked = 0;
  scheduler_.post_after(*pause, [this, attempt = std::move(attempt)]() mutable {
    route(*routing_.routing(), std::move(attempt));
  });
}

}  // namespace spate::client
