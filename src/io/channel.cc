#include "io/channel.h"

#include <algorithm>

namespace spate::io {
namespace {

constexpr Duration timeout_resolution = 100ms;
// Less bulk than this is cheaper in the messages themselves.
constexpr size_t min_one_sided_bytes = 2 * kib;
// Past this, a connection's calls wait for those before them to free their staging memory.
constexpr size_t max_staged_bytes = 16 * mib;

// The reply to a call that has timed out has no `landing`, and goes to scratch memory.
Result<std::vector<Buffer>> place_segments(const std::vector<Buffer>* landing,
                                           const std::vector<uint32_t>& lengths) {
  std::vector<Buffer> segments;
  segments.reserve(lengths.size());
  size_t total_bytes = 0;
  for (const uint32_t length : lengths) {
    const size_t i = segments.size();
    total_bytes += length;
    const bool fits = landing == nullptr || (i < landing->size() && length <= (*landing)[i].size());
    if (!fits || total_bytes > max_bulk_bytes) return fail(overlong_reply());
    segments.push_back(landing != nullptr ? (*landing)[i].slice(0, length)
                                          : Buffer::allocate(length));
  }
  return segments;
}

}  // namespace

void Channel::give_up() {
  is_retired_ = true;
  abandon();
  on_closed({ENOTCONN, "the node is down"});
}

void Channel::retire() {
  is_retired_ = true;
  close_if_retired();
}

void Channel::close_if_retired() {
  if (is_retired_ && calls_.empty() && !has_failed())
    loop().post([self = self()] { self->give_up(); });
}

void Channel::call(Call call, Callback<Reply> done) {
  const uint64_t id = ++last_call_id_;
  Result<Frame> frame = request_frame(id, call);
  if (!frame) {
    return loop().post(
        [done = std::move(done), error = frame.error()]() mutable { done(fail(error)); });
  }
  calls_.emplace_hint(calls_.end(), id,
                      Pending{.unsent = *std::move(frame),
                              .landing = std::move(call.landing),
                              .done = std::move(done),
                              .started = loop().now(),
                              .timeout = call.timeout});
  send_backlog();
  check_timeouts_in(call.timeout);
  if (options_.rdma) watch_for_life();
}

// The RDMA network may fail while TCP works, and nothing says so. A channel is watched for a while
// after its last call too, so that those of a chain find out together, not one after another.
void Channel::watch_for_life() {
  constexpr Duration beat = 1s;
  constexpr unsigned max_silent_beats = 5;
  constexpr unsigned watched_idle_beats = 10;
  if (rdma_link() == nullptr || std::exchange(is_watched_, true)) return;
  loop().post_after(beat, [weak = weak_from_this(), this, last_id = last_call_id_] {
    const auto alive = weak.lock();
    if (!alive || rdma_link() == nullptr) return;
    is_watched_ = false;
    silent_beats_ = rdma_link()->check_for_life() ? 0 : silent_beats_ + 1;
    if (silent_beats_ == max_silent_beats) return close({ENOTCONN, "nothing comes by RDMA"});
    idle_beats_ = calls_.empty() && last_id == last_call_id_ ? idle_beats_ + 1 : 0;
    if (idle_beats_ < watched_idle_beats || silent_beats_ > 0) watch_for_life();
  });
}

void Channel::send_backlog() {
  if (!is_ready() || last_sent_id_ == last_call_id_) return;
  for (auto next = calls_.upper_bound(last_sent_id_); next != calls_.end(); ++next) {
    auto& [id, pending] = *next;
    if (exposure_ && !offer_memory(id, pending)) return;
    pending.end_position = send(std::exchange(pending.unsent, {}), nullptr, id);
    last_sent_id_ = id;
  }
}

// False if the call must wait. It waits only for calls of this connection, so that lanes cannot
// deadlock; with none to wait for, its bulk goes in messages.
bool Channel::offer_memory(uint64_t id, Pending& pending) {
  const Buffer& payload = pending.unsent.back();
  if (payload.size() + total_size(pending.landing) < min_one_sided_bytes) return true;
  if (staged_bytes_ >= max_staged_bytes) return false;
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  pending.offer = options_.rdma->fabric->exposures().offer(exposure_, payload, pending.landing);
  if (!pending.offer) return staged_bytes_ == 0;
  staged_bytes_ += pending.offer->staged_bytes();
  send(offer_frame(id, pending.offer->message()));
  pending.unsent.pop_back();
  return true;
}

void Channel::withdraw(std::unique_ptr<rdma::Offer> offer) {
  if (offer) staged_bytes_ -= offer->staged_bytes();
}

void Channel::receive_next() {
  receive_header(is_ready() ? max_message_bytes : max_handshake_bytes);
}

void Channel::on_header() {
  const FrameKind kind = header().kind;
  const bool answers = kind == FrameKind::reply || kind == FrameKind::failure ||
                       (kind == FrameKind::placed_reply && rdma_link() != nullptr);
  if (!answers || header().payload_bytes != 0) return close({EPROTO, "malformed reply"});
  heard_at_ = loop().now();
  on_taken(header().call_id);
  receive_body();
}

void Channel::on_body(FrameBody body) {
  const bool failed = header().kind == FrameKind::failure;
  if (failed && header().call_id == 0) return on_malformed(parse_failure(body.message));
  if (!is_ready()) {
    if (const Result<> step = continue_handshake(body.message); !step) close(step.error());
    return;
  }
  const auto found = calls_.find(header().call_id);
  const Pending* pending = found == calls_.end() ? nullptr : &found->second;
  if (pending != nullptr && (!pending->unsent.empty() || pending->end_position > sent_bytes())) {
    return close({EPROTO, "malformed reply: it came before its request was sent"});
  }
  const bool is_placed = header().kind == FrameKind::placed_reply;
  if (is_placed && pending != nullptr && !pending->offer) {
    return close({EPROTO, "malformed reply: no memory was offered for it"});
  }
  if (is_placed && pending == nullptr) body.segment_lengths.clear();
  Result<std::vector<Buffer>> segments =
      place_segments(pending != nullptr ? &pending->landing : nullptr, body.segment_lengths);
  if (!segments) return close(segments.error());
  arriving_message_ = std::move(body.message);
  arriving_call_id_ = header().call_id;
  if (!is_placed) return receive_bulk(*std::move(segments));
  if (pending != nullptr) pending->offer->collect(*segments);
  on_bulk(*std::move(segments));
}

void Channel::on_bulk(std::vector<Buffer> filled) {
  const uint64_t id = std::exchange(arriving_call_id_, 0);
  const auto may_be_lent = [](const Buffer& segment) { return segment.size() >= min_loan_bytes; };
  if (rdma_link() == nullptr && std::ranges::any_of(filled, may_be_lent)) send(receipt_frame(id));
  if (const auto found = calls_.find(id); found != calls_.end()) {
    if (found == calls_.begin()) oldest_answered_at_ = loop().now();
    if (header().kind == FrameKind::failure) {
      finish(found, fail(parse_failure(arriving_message_)));
    } else {
      finish(found, Reply{std::move(arriving_message_), std::move(filled)});
    }
  } else if (auto lapsed = lapsed_offers_.extract(id)) {
    withdraw(std::move(lapsed.mapped()));
  }
  send_backlog();
  receive_next();
}

void Channel::finish(Calls::iterator call, Result<Reply> result) {
  Callback<Reply> done = std::move(call->second.done);
  withdraw(std::move(call->second.offer));
  calls_.erase(call);
  close_if_retired();
  done(std::move(result));
}

// Damage on the way is worth another try on a new connection; a disagreement is not.
void Channel::on_malformed(const Error& cause) {
  close({cause.code == EBADMSG ? ENOTCONN : cause.code, cause.message});
}

// Sleeps until a call may be due. If waiting clients polled, a slow server would cost them the CPU
// time that it needs when they share its host.
void Channel::check_timeouts_in(Duration delay) {
  delay = std::max(delay, timeout_resolution);
  const TimePoint due = loop().now() + delay;
  if (next_check_at_ <= due + timeout_resolution) return;
  next_check_at_ = due;
  loop().post_after(delay, [weak = weak_from_this(), this, due] {
    const auto alive = weak.lock();
    if (!alive || next_check_at_ != due) return;
    next_check_at_ = TimePoint::max();
    expire_calls();
  });
}

// A call's time runs only while the calls ahead of it are stuck too, so a long queue on a slow link
// is not taken for a dead server.
void Channel::expire_calls() {
  const TimePoint now = loop().now();
  TimePoint earliest = TimePoint::max();
  for (auto next = calls_.begin(); next != calls_.end();) {
    const auto call = next++;
    Pending& pending = call->second;
    const TimePoint due = std::max(pending.started, oldest_answered_at_) + pending.timeout;
    if (now < due) {
      earliest = std::min(earliest, due);
      continue;
    }
    const std::string cause = fmt::format("no answer in {:.1f} s", to_seconds(pending.timeout));
    // Only the end of the connection takes memory out of the reach of the server's device.
    const bool buffers_in_use = pending.end_position > sent_bytes() ||
                                call->first == arriving_call_id_ ||
                                (pending.offer && pending.offer->is_direct());
    if (!is_ready() || buffers_in_use || heard_at_ < pending.started) {
      abandon();
      return on_closed({ETIMEDOUT, cause});
    }
    if (pending.offer) lapsed_offers_.emplace(call->first, std::move(pending.offer));
    finish(call, fail(ETIMEDOUT, "{}: {}", options_.address, cause));
  }
  if (earliest != TimePoint::max()) check_timeouts_in(earliest - now);
}

}  // namespace spate::io
