#include "io/server_session.h"

#include "base/log.h"
#include "base/page_pool.h"
#include "io/tls_link.h"

namespace spate::io {
namespace {

// Charged to every request, so that a budget bounds their number too.
constexpr size_t request_overhead_bytes = 16 * kib;

// A request larger than a limit is let in alone.
bool fits(size_t used_bytes, size_t cost_bytes, size_t limit_bytes) {
  return used_bytes == 0 || used_bytes + cost_bytes <= limit_bytes;
}

}  // namespace

ServerSession::ServerSession(EventLoop& loop, const Server::Options& options,
                             const Handler& handler, LaneBudget& budget, Traffic& traffic,
                             Meter meter, std::shared_ptr<const wire::TokenT> token, Task on_ended)
    : FrameStream(loop, options.stall_timeout),
      options_(options),
      handler_(handler),
      budget_(budget),
      traffic_(traffic),
      meter_(std::move(meter)),
      on_ended_(std::move(on_ended)),
      peer_{.token = std::move(token)} {}

std::shared_ptr<ServerSession> ServerSession::self() {
  return std::static_pointer_cast<ServerSession>(shared_from_this());
}

void ServerSession::start(FileDescriptor socket, Frame proof, std::string tls_secret) {
  attach(std::move(socket));
  ++traffic_.tcp_connections;
  idle_since_ = loop().now();
  if (tls_secret.empty()) {
    send(std::move(proof));
    return receive_header(max_message_bytes);
  }
  send(std::move(proof), [this, secret = std::move(tls_secret)] {
    start_tls(TlsSide::server, secret, [this] { receive_header(max_message_bytes); });
  });
}

void ServerSession::close_if_still_idle() {
  loop().post([self = self()] {
    if (self->unanswered_ == 0) self->close({ENOTCONN, "it was idle, and descriptors are short"});
  });
}

void ServerSession::on_header() {
  const FrameKind kind = header().kind;
  if (std::exchange(may_hand_over_, false)) {
    if (kind == FrameKind::handover && header().body_bytes() == 0) {
      const Result<> taken = take_handover();
      return taken ? receive_header(max_message_bytes) : close(taken.error());
    }
    accepted_.reset();
  }
  if (kind == FrameKind::receipt && header().body_bytes() == 0) {
    on_taken(header().call_id);
    return receive_header(max_message_bytes);
  }
  if (kind == FrameKind::memory_offer && is_rdma_ && !offered_.offer &&
      header().body_bytes() <= max_offer_bytes) {
    return receive_body();
  }
  if (kind != FrameKind::request || header().segment_count != 0 || header().call_id == 0) {
    return on_malformed({EPROTO, "malformed message: it is not a request"});
  }
  if (const Result<> fitting = check_offer(); !fitting) return on_malformed(fitting.error());
  const size_t payload_bytes = header().payload_bytes;
  next_cost_bytes_ = request_overhead_bytes + offered_.cost_bytes + header().message_bytes +
                     header().reply_room_bytes +
                     (payload_bytes == 0 ? 0 : PagePool::footprint(payload_bytes));
  next_began_at_ = loop().now();
  ++unanswered_;
  idle_since_ = TimePoint::max();
  ask_for_memory();
  admit_waiting();
  was_kept_waiting_ =
      over_own_share_ || (!budget_.waiting.empty() && budget_.waiting.back().get() == this);
}

// A session may hold no more than is free. So those that want all they can get settle at equal
// shares, and leave one more share for any that has asked for nothing yet.
void ServerSession::ask_for_memory() {
  const size_t free_bytes = options_.lane_bytes - std::min(budget_.used_bytes, options_.lane_bytes);
  over_own_share_ =
      !fits(held_bytes_, next_cost_bytes_, std::min(options_.connection_bytes, free_bytes));
  if (!over_own_share_) budget_.waiting.push_back(self());
}

// First come, first served, and a session waits with one request at a time: busy peers take turns.
void ServerSession::admit_waiting() {
  if (std::exchange(budget_.admitting, true)) return;
  while (!budget_.waiting.empty()) {
    const std::shared_ptr<ServerSession> next = budget_.waiting.front();
    const size_t cost_bytes = next->next_cost_bytes_;
    if (next->is_open() && !fits(budget_.used_bytes, cost_bytes, options_.lane_bytes)) break;
    budget_.waiting.pop_front();
    // Nothing was read from it meanwhile, so its end would be found only behind all its requests.
    if (std::exchange(next->was_kept_waiting_, false) && next->is_open() && next->has_peer_left()) {
      next->close({ENOTCONN, "the peer closed the connection"});
    }
    if (!next->is_open()) continue;
    budget_.used_bytes += cost_bytes;
    next->held_bytes_ += cost_bytes;
    next->in_transit_bytes_ += cost_bytes;
    next->receive_body();
  }
  budget_.admitting = false;
}

void ServerSession::release(size_t bytes) {
  held_bytes_ -= bytes;
  budget_.used_bytes -= bytes;
  if (over_own_share_ && is_open()) ask_for_memory();
  admit_waiting();
}

void ServerSession::on_body(FrameBody body) {
  if (header().kind == FrameKind::memory_offer) {
    const Result<> taken = take_offer(body.message);
    return taken ? receive_header(max_message_bytes) : on_malformed(taken.error());
  }
  message_ = std::move(body.message);
  receive_bulk({Buffer::allocate_pages(offered_.offer ? 0 : header().payload_bytes)});
}

void ServerSession::on_bulk(std::vector<Buffer> filled) {
  count_carried(filled.front().size());
  Arrival arrival{{.method = header().method,
                   .message = std::exchange(message_, {}),
                   .payload = std::move(filled.front()),
                   .reply_room_bytes = header().reply_room_bytes,
                   .peer = {self(), &peer_}},
                  {header().call_id, next_cost_bytes_, std::exchange(offered_, {}).offer,
                   header().method, header().payload_bytes, next_began_at_}};
  is_rdma_ ? queue_arrival(std::move(arrival)) : serve(std::move(arrival));
  receive_header(max_message_bytes);
}

void ServerSession::serve(Arrival arrival) {
  in_transit_bytes_ -= arrival.duty.cost_bytes;
  handler_(std::move(arrival.request),
           [self = self(), duty = std::move(arrival.duty)](Result<Reply> reply) {
             self->loop().dispatch([self, duty, reply = std::move(reply)]() mutable {
               self->answer(duty, std::move(reply));
             });
           });
}

void ServerSession::answer(const Duty& duty, Result<Reply> reply) {
  meter_.add({.method = duty.method,
              .latency = loop().now() - duty.began_at,
              .received_bytes = duty.payload_bytes,
              .sent_bytes = reply ? total_size(reply->segments) : 0,
              .error_code = reply ? 0 : reply.error().code});
  if (!is_open()) return release(duty.cost_bytes);
  Result<Frame> frame = reply ? reply_frame(duty.call_id, *reply) : fail(reply.error());
  if (!frame) {
    reply = fail(frame.error());
    frame = failure_frame(duty.call_id, reply.error());
  }

  // The reply's message was not known at admission. Counting it now stops a peer that never reads
  // from piling them up.
  const size_t message_bytes = frame->front().size();
  held_bytes_ += message_bytes;
  budget_.used_bytes += message_bytes;
  const size_t cost_bytes = duty.cost_bytes + message_bytes;
  in_transit_bytes_ += cost_bytes;
  if (reply && duty.offer && push(duty, *reply, cost_bytes)) return;
  if (reply) count_carried(total_size(reply->segments));
  send_answer(*std::move(frame), duty.call_id, cost_bytes);
}

void ServerSession::send_answer(Frame frame, uint64_t call_id, size_t cost_bytes) {
  send(
      std::move(frame),
      [this, cost_bytes] {
        if (--unanswered_ == 0) idle_since_ = loop().now();
        in_transit_bytes_ -= cost_bytes;
        release(cost_bytes);
      },
      call_id);
}

void ServerSession::count_carried(size_t bytes) {
  if (bytes != 0) (is_rdma_ ? traffic_.rdma_message_bytes : traffic_.tcp_bytes) += bytes;
}

void ServerSession::on_malformed(const Error& cause) {
  log::warning("dropping a connection: {}", cause.message);
  refuse(cause);
}

void ServerSession::on_closed(const Error& cause) {
  log::debug("a connection ended: {}", cause.message);
  peer_.is_gone = true;
  idle_since_ = TimePoint::max();
  --(is_rdma_ ? traffic_.rdma_connections : traffic_.tcp_connections);
  on_ended_();
  release(std::exchange(in_transit_bytes_, 0));
}

}  // namespace spate::io
