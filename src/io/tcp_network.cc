#include "io/tcp_network.h"

#include <algorithm>
#include <map>

#include "io/handshake.h"
#include "io/tcp_connect.h"
#include "io/tcp_stream.h"

namespace spate::io {
namespace {

constexpr Duration connect_timeout = 3s;
constexpr Duration timeout_resolution = 100ms;

// One connection and the calls on it. After it has failed, another takes its place.
class Channel final : public TcpStream {
 public:
  Channel(EventLoop& loop, const ClusterKey& key, std::string address, Lane lane)
      : TcpStream(loop),
        key_(key),
        address_(std::move(address)),
        transcript_{.lane = lane, .client_nonce = make_nonce()} {}

  void connect(bool for_heartbeats) {
    tcp_connect(loop(), address_, connect_timeout,
                [self = self(), for_heartbeats](Result<FileDescriptor> socket) {
                  if (self->has_failed()) return;
                  if (!socket) return self->on_closed(socket.error());
                  tune_socket(socket->get());
                  self->attach(*std::move(socket));
                  wire::HelloT hello;
                  hello.lane = self->transcript_.lane;
                  hello.nonce = self->transcript_.client_nonce;
                  hello.heartbeats = for_heartbeats;
                  self->send_handshake(wire::Method::hello, wire::encode(hello));
                  self->receive_next();
                });
  }

  bool has_failed() const { return state_ == State::failed; }

  void give_up() {
    abandon();
    on_closed({ENOTCONN, "the node is down"});
  }

  void call(Call call, Callback<Reply> done) {
    const uint64_t id = ++last_call_id_;
    Result<Frame> frame = request_frame(id, call);
    if (!frame) {
      return loop().post(
          [done = std::move(done), error = frame.error()]() mutable { done(fail(error)); });
    }
    Pending pending{.landing = std::move(call.landing),
                    .done = std::move(done),
                    .started = loop().now(),
                    .timeout = call.timeout};
    if (state_ == State::ready) {
      pending.end_position = send(*std::move(frame), nullptr, id);
    } else {
      pending.unsent = *std::move(frame);
    }
    calls_.emplace_hint(calls_.end(), id, std::move(pending));
    check_timeouts_in(call.timeout);
  }

 private:
  enum class State { greeting, proving, ready, failed };

  struct Pending {
    Frame unsent;  // Until the connection is ready.
    uint64_t end_position = 0;
    std::vector<Buffer> landing;
    Callback<Reply> done;
    TimePoint started;
    Duration timeout;
  };

  std::shared_ptr<Channel> self() { return std::static_pointer_cast<Channel>(shared_from_this()); }

  void receive_next() {
    receive_header(state_ == State::ready ? max_message_bytes : max_handshake_bytes);
  }

  void send_handshake(wire::Method method, Buffer message) {
    send(*request_frame(0, {.method = method, .message = std::move(message)}));
  }

  Result<> continue_handshake(const Buffer& message) {
    if (state_ == State::greeting) {
      transcript_.server_nonce = SPATE_TRY(wire::decode<wire::ChallengeT>(message.span())).nonce;
      wire::ProofT proof;
      proof.mac = key_.sign(transcript_.signed_by("client"));
      send_handshake(wire::Method::prove, wire::encode(proof));
      state_ = State::proving;
      return {};
    }
    const wire::ProofT proof = SPATE_TRY(wire::decode<wire::ProofT>(message.span()));
    if (!key_.verify(transcript_.signed_by("server"), proof.mac)) {
      return fail(EKEYREJECTED, "the server does not hold the cluster key");
    }
    state_ = State::ready;
    for (auto& [id, pending] : calls_)
      pending.end_position = send(std::exchange(pending.unsent, {}));
    return {};
  }

  void on_header() override {
    const bool answers = header().kind == FrameKind::reply || header().kind == FrameKind::failure;
    if (!answers || header().payload_bytes != 0) return close({EPROTO, "malformed reply"});
    heard_at_ = loop().now();
    on_taken(header().call_id);
    receive_body();
  }

  void on_body(FrameBody body) override {
    const bool failed = header().kind == FrameKind::failure;
    if (failed && header().call_id == 0) return on_malformed(parse_failure(body.message));
    if (state_ != State::ready) {
      const Result<> step = continue_handshake(body.message);
      return step ? receive_next() : close(step.error());
    }
    const auto found = calls_.find(header().call_id);
    Pending* pending = found == calls_.end() ? nullptr : &found->second;
    if (pending != nullptr && pending->end_position > sent_bytes()) {
      return close({EPROTO, "malformed reply: it came before its request was sent"});
    }
    Result<std::vector<Buffer>> segments = place_segments(pending, body.segment_lengths);
    if (!segments) return close(segments.error());
    arriving_message_ = std::move(body.message);
    arriving_call_id_ = header().call_id;
    receive_bulk(*std::move(segments));
  }

  // The reply to a call that has timed out lands in scratch memory.
  static Result<std::vector<Buffer>> place_segments(const Pending* pending,
                                                    const std::vector<uint32_t>& lengths) {
    std::vector<Buffer> segments;
    segments.reserve(lengths.size());
    size_t total_bytes = 0;
    for (const uint32_t length : lengths) {
      const size_t i = segments.size();
      total_bytes += length;
      const bool fits = pending == nullptr ||
                        (i < pending->landing.size() && length <= pending->landing[i].size());
      if (!fits || total_bytes > max_bulk_bytes) {
        return fail(EPROTO, "malformed reply: it has more data than was asked for");
      }
      segments.push_back(pending != nullptr ? pending->landing[i].slice(0, length)
                                            : Buffer::allocate(length));
    }
    return segments;
  }

  void on_bulk(std::vector<Buffer> filled) override {
    const uint64_t id = std::exchange(arriving_call_id_, 0);
    const auto may_be_lent = [](const Buffer& segment) { return segment.size() >= min_loan_bytes; };
    if (std::ranges::any_of(filled, may_be_lent)) send(receipt_frame(id));
    const auto found = calls_.find(id);
    if (found != calls_.end()) {
      if (found == calls_.begin()) oldest_answered_at_ = loop().now();
      if (header().kind == FrameKind::failure) {
        finish(found, fail(parse_failure(arriving_message_)));
      } else {
        finish(found, Reply{std::move(arriving_message_), std::move(filled)});
      }
    }
    receive_next();
  }

  void finish(std::map<uint64_t, Pending>::iterator call, Result<Reply> result) {
    Callback<Reply> done = std::move(call->second.done);
    calls_.erase(call);
    done(std::move(result));
  }

  // Damage on the way is worth another try on a new connection; a disagreement is not.
  void on_malformed(const Error& cause) override {
    close({cause.code == EBADMSG ? ENOTCONN : cause.code, cause.message});
  }

  void on_closed(const Error& cause) override {
    const bool was_ready = std::exchange(state_, State::failed) == State::ready;
    const std::string_view advice =
        cause.code == EKEYREJECTED ? "check that the key file is this cluster's"
                                   : "check the address, that the server runs, and any firewall";
    const Error error{
        cause.code,
        was_ready ? fmt::format("lost the connection to {}: {}", address_, cause.message)
                  : fmt::format("cannot connect to {}: {}; {}", address_, cause.message, advice)};
    while (!calls_.empty()) finish(calls_.begin(), fail(error));
  }

  // Sleeps until a call may be due. If waiting clients polled, a slow server would cost them the
  // CPU time that it needs when they share its host.
  void check_timeouts_in(Duration delay) {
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

  // A call's time runs only while the calls ahead of it are stuck too, so a long queue on a slow
  // link is not taken for a dead server.
  void expire_calls() {
    const TimePoint now = loop().now();
    TimePoint earliest = TimePoint::max();
    for (auto next = calls_.begin(); next != calls_.end();) {
      const auto call = next++;
      const Pending& pending = call->second;
      const TimePoint due = std::max(pending.started, oldest_answered_at_) + pending.timeout;
      if (now < due) {
        earliest = std::min(earliest, due);
        continue;
      }
      const std::string cause = fmt::format("no answer in {:.1f} s", to_seconds(pending.timeout));
      const bool buffers_in_use =
          pending.end_position > sent_bytes() || call->first == arriving_call_id_;
      if (state_ != State::ready || buffers_in_use || heard_at_ < pending.started) {
        abandon();
        return on_closed({ETIMEDOUT, cause});
      }
      finish(call, fail(ETIMEDOUT, "{}: {}", address_, cause));
    }
    if (earliest != TimePoint::max()) check_timeouts_in(earliest - now);
  }

  const ClusterKey& key_;
  const std::string address_;
  Transcript transcript_;
  State state_ = State::greeting;
  std::map<uint64_t, Pending> calls_;
  uint64_t last_call_id_ = 0;
  uint64_t arriving_call_id_ = 0;
  Buffer arriving_message_;
  TimePoint heard_at_;
  TimePoint oldest_answered_at_;
  TimePoint next_check_at_ = TimePoint::max();
};

class TcpNetwork final : public Network {
 public:
  TcpNetwork(EventLoop& loop, ClusterKey key) : loop_(loop), key_(std::move(key)) {}

  ~TcpNetwork() override {
    for (auto& [lane, channels] : channels_) {
      for (auto& [address, channel] : channels) channel->abandon();
    }
  }

  void call(const std::string& address, Lane lane, Call call, Callback<Reply> done) override {
    Channels& channels = channels_[lane];
    auto found = channels.find(address);
    if (found == channels.end() || found->second->has_failed()) {
      std::erase_if(channels, [](const auto& entry) { return entry.second->has_failed(); });
      found =
          channels.emplace(address, std::make_shared<Channel>(loop_, key_, address, lane)).first;
      found->second->connect(call.method == wire::Method::heartbeat ||
                             call.method == wire::Method::meta_heartbeat);
    }
    found->second->call(std::move(call), std::move(done));
  }

  void disconnect(const std::string& address) override {
    for (auto& [lane, channels] : channels_) {
      if (auto found = channels.extract(address)) {
        loop_.post([channel = std::move(found.mapped())] { channel->give_up(); });
      }
    }
  }

 private:
  using Channels = std::unordered_map<std::string, std::shared_ptr<Channel>>;

  EventLoop& loop_;
  const ClusterKey key_;
  std::map<Lane, Channels> channels_;
};

}  // namespace

std::unique_ptr<Network> make_tcp_network(EventLoop& loop, ClusterKey key) {
  return std::make_unique<TcpNetwork>(loop, std::move(key));
}

}  // namespace spate::io
