#include "client/chunk_writer.h"

namespace spate::client {
namespace {

constexpr Duration write_timeout = 20s;
constexpr Duration watch_interval = 200ms;

struct Head {
  wire::ChainMember member;
  ChainVersion chain_version;
  std::string address;
};

Result<Head> find_head(const cluster::Routing& routing, ChainId id) {
  if (const wire::ChainT* chain = routing.chain(id); chain != nullptr && !chain->members.empty()) {
    const wire::NodeRouteT* node = routing.node(chain->members.front().node());
    if (node != nullptr) return Head{chain->members.front(), chain->version, node->address};
  }
  return fail(EREMCHG, "no replica serves chain {}", raw(id));
}

}  // namespace

ChunkWriter::ChunkWriter(io::Scheduler& scheduler, io::Network& network, RoutingSource& routing,
                         ClientId client, Duration deadline)
    : scheduler_(scheduler),
      network_(network),
      routing_(routing),
      client_(client),
      deadline_(deadline),
      random_(raw(client)) {}

template <class Request>
void ChunkWriter::send_to_head(Request request, Buffer payload, Retry retry, Callback<> done) {
  if (routing_.routing()->is_lost(request.chain)) {
    return scheduler_.post([chain = request.chain, done = std::move(done)]() mutable {
      if (std::is_same_v<Request, wire::CutRequestT>) return done({});  // Nothing is left to cut.
      done(fail(EIO, "chain {} is lost, with its last replica", raw(chain)));
    });
  }
  const Result<Head> head = find_head(*routing_.routing(), request.chain);
  if (head) {
    request.disk = head->member.disk();
    request.chain_version = head->chain_version;
  }
  io::Call call =
      io::make_call(request, retry.attempt_timeout(scheduler_.now(), write_timeout), payload);

  auto on_reply = [this, request = std::move(request), payload = std::move(payload), retry,
                   done = std::move(done)](Result<io::Reply> reply) mutable {
    if (reply) return done({});
    if (!io::is_transient(reply.error())) return done(fail(for_application(reply.error())));
    routing_.refresh_routing();
    const Result<Duration> pause = retry.pause_after(reply.error(), scheduler_.now(), random_);
    if (!pause) return done(fail(pause.error()));
    scheduler_.post_after(*pause, [this, request = std::move(request), payload = std::move(payload),
                                   retry, done = std::move(done)]() mutable {
      resend(std::move(request), std::move(payload), retry, std::move(done));
    });
  };
  if (!head) return on_reply(fail(head.error()));
  network_.call(head->address, io::Lane::write, std::move(call),
                [this, entry = calls_.emplace(scheduler_.now(), head->member.node()),
                 on_reply = std::move(on_reply)](Result<io::Reply> reply) mutable {
                  calls_.erase(entry);
                  on_reply(std::move(reply));
                });
  watch_for_failed_heads();
}

void ChunkWriter::resend(wire::CutRequestT request, Buffer payload, Retry retry, Callback<> done) {
  send_to_head(std::move(request), std::move(payload), retry, std::move(done));
}

void ChunkWriter::resend(wire::WriteRequestT request, Buffer payload, Retry retry,
                         Callback<> done) {
  const ChunkWrite& write =
      lines_.at({request.grant->inode, request.chain, request.index}).front().write;
  Callback<> proceed = [this, request = std::move(request), payload = std::move(payload), retry,
                        done = std::move(done)](Result<> allowed) mutable {
    if (!allowed) return done(std::move(allowed));
    send_to_head(std::move(request), std::move(payload), retry, std::move(done));
  };
  if (!write.before_resend) return proceed({});
  write.before_resend([this, proceed = std::move(proceed)](Result<> allowed) mutable {
    scheduler_.post([proceed = std::move(proceed), allowed = std::move(allowed)]() mutable {
      proceed(std::move(allowed));
    });
  });
}

// A head that hangs or is cut off says nothing. The manager knows long before a timeout would tell.
void ChunkWriter::watch_for_failed_heads() {
  if (calls_.empty() || std::exchange(watching_, true)) return;
  scheduler_.post_after(watch_interval, [this] {
    watching_ = false;
    if (calls_.empty()) return;
    if (scheduler_.now() - calls_.begin()->first > wire::node_lease) routing_.refresh_routing();
    const cluster::RoutingPtr routing = routing_.routing();
    if (std::exchange(watched_version_, routing->version()) != routing->version()) {
      for (const auto& [begun, id] : calls_) {
        const wire::NodeRouteT* node = routing->node(id);
        if (node != nullptr && routing->is_vacant(*node)) {
          network_.disconnect(node->address);
        }
      }
    }
    watch_for_failed_heads();
  });
}

void ChunkWriter::cut(ChainId chain, std::vector<wire::Cut> cuts, Callback<> done) {
  wire::CutRequestT request;
  request.chain = chain;
  request.cuts = std::move(cuts);
  send_to_head(std::move(request), {}, Retry(scheduler_.now(), deadline_), std::move(done));
}

void ChunkWriter::write(ChunkWrite write) {
  const wire::ChunkKey key = write.key;
  std::deque<Queued>& line = lines_[key];
  line.push_back({std::move(write), Retry(scheduler_.now(), deadline_)});
  if (line.size() == 1) authorize_first(key, nullptr);
}

void ChunkWriter::authorize_first(const wire::ChunkKey& key, const GrantPtr& refused) {
  lines_.at(key).front().write.authorize(refused, [this, key](Result<GrantPtr> grant) {
    scheduler_.post([this, key, grant = std::move(grant)] {
      grant ? send_first(key, *grant) : finish_first(key, fail(grant.error()));
    });
  });
}

// Retries keep the id and the grant, so that success says under which epoch the bytes lie.
void ChunkWriter::send_first(const wire::ChunkKey& key, GrantPtr grant) {
  const auto& [write, retry] = lines_.at(key).front();
  wire::WriteRequestT request;
  request.chain = key.chain();
  request.index = key.index();
  request.grant = std::make_unique<wire::GrantT>(*grant);
  request.id = {client_, ++last_sequence_};
  request.offset = write.offset;
  request.punch_bytes = write.punch_bytes;
  request.checksums = block_checksums(checksum_salt(key), write.offset, write.data.span());

  send_to_head(std::move(request), write.data, retry, [this, key, grant](Result<> result) {
    if (result) {
      count_written(key.chain(), lines_.at(key).front().write.data.size());
      return finish_first(key, grant->epoch);
    }
    if (result.error().code != ESTALE) return finish_first(key, fail(result.error()));
    const Result<Duration> pause =
        lines_.at(key).front().retry.pause_after(result.error(), scheduler_.now(), random_);
    if (!pause) return finish_first(key, fail(pause.error()));
    scheduler_.post_after(*pause, [this, key, grant] { authorize_first(key, grant); });
  });
}

void ChunkWriter::count_written(ChainId chain, size_t bytes) {
  const cluster::RoutingPtr routing = routing_.routing();
  const wire::ChainT* known = routing->chain(chain);
  if (known == nullptr) return;
  for (const wire::ChainMember& member : known->members) {
    if (member.state() != wire::ReplicaState::offline) written_bytes_[member.node()] += bytes;
  }
}

void ChunkWriter::add_traffic_to(TrafficByNode& traffic) const {
  for (const auto& [id, bytes] : written_bytes_) traffic[id].written_bytes += bytes;
}

void ChunkWriter::finish_first(const wire::ChunkKey& key, Result<Epoch> result) {
  std::deque<Queued>& line = lines_.at(key);
  std::vector<Callback<Epoch>> finished;
  // The writes behind one that has given up share its fate, rather than each wait out a deadline.
  do {
    finished.push_back(std::move(line.front().write.done));
    line.pop_front();
  } while (!line.empty() && !result && result.error().code == EIO);
  if (line.empty()) {
    lines_.erase(key);
  } else {
    // Time spent behind writes that succeed is no outage.
    if (result) line.front().retry = Retry(scheduler_.now(), deadline_);
    authorize_first(key, nullptr);
  }
  for (Callback<Epoch>& done : finished) done(result);
}

}  // namespace spate::client
