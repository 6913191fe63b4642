#include "io/tcp_session.h"

#include "base/log.h"
#include "base/page_pool.h"

namespace spate::io {
namespace {

// Charged to every request, so that a budget bounds their number too.
constexpr size_t request_overhead_bytes = 16 * kib;

// A request larger than a limit is let in alone.
bool fits(size_t used_bytes, size_t cost_bytes, size_t limit_bytes) {
  return used_bytes == 0 || used_bytes + cost_bytes <= limit_bytes;
}

}  // namespace

TcpGreeter::TcpGreeter(EventLoop& loop, const ClusterKey& key, Admit admit, Callback<Greeted> done)
    : TcpStream(loop), key_(key), admit_(std::move(admit)), done_(std::move(done)) {}

void TcpGreeter::start(FileDescriptor socket, Duration timeout) {
  tune_socket(socket.get());
  attach(std::move(socket));
  loop().post_after(timeout, [weak = weak_from_this(), this] {
    if (const auto alive = weak.lock()) close({ETIMEDOUT, "it did not authenticate in time"});
  });
  receive_header(max_handshake_bytes);
}

void TcpGreeter::on_header() {
  const auto next = transcript_.server_nonce.empty() ? wire::Method::hello : wire::Method::prove;
  if (header().kind != FrameKind::request || header().method != next ||
      header().payload_bytes != 0) {
    return on_malformed({EKEYREJECTED, "a connection must authenticate before anything else"});
  }
  receive_body();
}

void TcpGreeter::on_body(FrameBody body) {
  const Result<> step =
      header().method == wire::Method::hello ? challenge(body.message) : check_proof(body.message);
  if (!step) on_malformed(step.error());
}

Result<> TcpGreeter::challenge(const Buffer& message) {
  const wire::HelloT hello = SPATE_TRY(wire::decode<wire::HelloT>(message.span()));
  if (hello.nonce.size() != nonce_bytes || hello.lane > Lane::MAX) {
    return fail(EPROTO, "malformed message: a greeting with a bad nonce or lane");
  }
  transcript_ = {.lane = hello.lane, .client_nonce = hello.nonce, .server_nonce = make_nonce()};
  for_heartbeats_ = hello.heartbeats;
  wire::ChallengeT challenge;
  challenge.nonce = transcript_.server_nonce;
  send(SPATE_TRY(reply_frame(0, {.message = wire::encode(challenge)})));
  receive_header(max_handshake_bytes);
  return {};
}

Result<> TcpGreeter::check_proof(const Buffer& message) {
  wire::ProofT proof = SPATE_TRY(wire::decode<wire::ProofT>(message.span()));
  if (!key_.verify(transcript_.signed_by("client"), proof.mac)) {
    return fail(EKEYREJECTED, "wrong cluster key");
  }
  SPATE_TRY(admit_(transcript_.lane));
  proof.mac = key_.sign(transcript_.signed_by("server"));
  Frame frame = SPATE_TRY(reply_frame(0, {.message = wire::encode(proof)}));
  done_(Greeted{.socket = detach(),
                .lane = transcript_.lane,
                .for_heartbeats = for_heartbeats_,
                .proof = std::move(frame)});
  return {};
}

void TcpGreeter::on_malformed(const Error& cause) {
  refusal_ = cause;
  refuse(cause);
}

void TcpGreeter::on_closed(const Error& cause) { done_(fail(refusal_.value_or(cause))); }

TcpSession::TcpSession(EventLoop& loop, const TcpServer::Options& options, const Handler& handler,
                       LaneBudget& budget, Task on_ended)
    : TcpStream(loop, options.stall_timeout),
      options_(options),
      handler_(handler),
      budget_(budget),
      on_ended_(std::move(on_ended)) {}

std::shared_ptr<TcpSession> TcpSession::self() {
  return std::static_pointer_cast<TcpSession>(shared_from_this());
}

void TcpSession::start(FileDescriptor socket, Frame proof) {
  attach(std::move(socket));
  idle_since_ = loop().now();
  send(std::move(proof));
  receive_header(max_message_bytes);
}

void TcpSession::close_if_still_idle() {
  loop().post([self = self()] {
    if (self->unanswered_ == 0) self->close({ENOTCONN, "it was idle, and descriptors are short"});
  });
}

void TcpSession::on_header() {
  if (header().kind == FrameKind::receipt && header().body_bytes() == 0) {
    on_taken(header().call_id);
    return receive_header(max_message_bytes);
  }
  if (header().kind != FrameKind::request || header().segment_count != 0 || header().call_id == 0) {
    return on_malformed({EPROTO, "malformed message: it is not a request"});
  }
  const size_t payload_bytes = header().payload_bytes;
  next_cost_bytes_ = request_overhead_bytes + header().message_bytes + header().reply_room_bytes +
                     (payload_bytes == 0 ? 0 : PagePool::footprint(payload_bytes));
  ++unanswered_;
  idle_since_ = TimePoint::max();
  ask_for_memory();
  admit_waiting();
  was_kept_waiting_ =
      over_own_share_ || (!budget_.waiting.empty() && budget_.waiting.back().get() == this);
}

// A session may hold no more than is free. So those that want all they can get settle at equal
// shares, and leave one more share for any that has asked for nothing yet.
void TcpSession::ask_for_memory() {
  const size_t free_bytes = options_.lane_bytes - std::min(budget_.used_bytes, options_.lane_bytes);
  over_own_share_ =
      !fits(held_bytes_, next_cost_bytes_, std::min(options_.connection_bytes, free_bytes));
  if (!over_own_share_) budget_.waiting.push_back(self());
}

// First come, first served, and a session waits with one request at a time: busy peers take turns.
void TcpSession::admit_waiting() {
  if (std::exchange(budget_.admitting, true)) return;
  while (!budget_.waiting.empty()) {
    const std::shared_ptr<TcpSession> next = budget_.waiting.front();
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

void TcpSession::release(size_t bytes) {
  held_bytes_ -= bytes;
  budget_.used_bytes -= bytes;
  if (over_own_share_ && is_open()) ask_for_memory();
  admit_waiting();
}

void TcpSession::on_body(FrameBody body) {
  message_ = std::move(body.message);
  receive_bulk({Buffer::allocate_pages(header().payload_bytes)});
}

void TcpSession::on_bulk(std::vector<Buffer> filled) {
  in_transit_bytes_ -= next_cost_bytes_;
  handler_({.method = header().method,
            .message = std::exchange(message_, {}),
            .payload = std::move(filled.front()),
            .reply_room_bytes = header().reply_room_bytes,
            .peer = {self(), &peer_}},
           [self = self(), id = header().call_id, cost = next_cost_bytes_](Result<Reply> reply) {
             self->loop().dispatch(
                 [self, id, cost, reply = std::move(reply)] { self->answer(id, cost, reply); });
           });
  receive_header(max_message_bytes);
}

void TcpSession::answer(uint64_t call_id, size_t cost_bytes, const Result<Reply>& reply) {
  if (!is_open()) return release(cost_bytes);
  Result<Frame> frame = reply ? reply_frame(call_id, *reply) : fail(reply.error());
  if (!frame) frame = failure_frame(call_id, frame.error());

  // The reply's message was not known at admission. Counting it now stops a peer that never reads
  // from piling them up.
  const size_t message_bytes = frame->front().size();
  held_bytes_ += message_bytes;
  budget_.used_bytes += message_bytes;
  cost_bytes += message_bytes;
  in_transit_bytes_ += cost_bytes;
  send(
      *std::move(frame),
      [this, cost_bytes] {
        if (--unanswered_ == 0) idle_since_ = loop().now();
        in_transit_bytes_ -= cost_bytes;
        release(cost_bytes);
      },
      call_id);
}

void TcpSession::on_malformed(const Error& cause) {
  log::warning("dropping a connection: {}", cause.message);
  refuse(cause);
}

void TcpSession::on_closed(const Error& cause) {
  log::debug("a connection ended: {}", cause.message);
  peer_.is_gone = true;
  idle_since_ = TimePoint::max();
  on_ended_();
  release(std::exchange(in_transit_bytes_, 0));
}

}  // namespace spate::io
