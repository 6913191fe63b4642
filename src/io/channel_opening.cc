// How a channel connects, authenticates and takes up TLS or RDMA.
#include <unistd.h>

#include "io/channel.h"
#include "io/tcp_connect.h"
#include "io/tls_link.h"

namespace spate::io {

Channel::Channel(EventLoop& loop, const ClusterKey& key, Options options)
    : FrameStream(loop),
      key_(key),
      options_(std::move(options)),
      transcript_{.lane = options_.lane, .client_nonce = make_nonce()} {}

void Channel::connect() {
  constexpr Duration connect_timeout = 3s;
  tcp_connect(loop(), options_.address, connect_timeout,
              [this, self = self()](Result<FileDescriptor> socket) {
                if (has_failed()) return;
                if (!socket) return on_closed(socket.error());
                tune_socket(socket->get());
                attach(*std::move(socket));
                wire::HelloT hello;
                hello.lane = transcript_.lane;
                hello.nonce = transcript_.client_nonce;
                hello.heartbeats = options_.for_heartbeats;
                hello.rdma = options_.rdma && options_.rdma->asks;
                hello.tls = key_.requires_tls() ? wire::TlsStance::required : wire::TlsStance::able;
                hello.token = key_.encoded_token();
                hello.program = program_name;
                hello.pid = static_cast<uint32_t>(getpid());
                send_handshake(wire::Method::hello, wire::encode(hello));
              });
}

void Channel::send_handshake(wire::Method method, Buffer message) {
  send(*request_frame(0, {.method = method, .message = std::move(message)}));
  receive_next();
}

Result<> Channel::answer(const wire::ChallengeT& challenge) {
  if (key_.requires_tls() && !challenge.tls) {
    return fail(EPROTONOSUPPORT, "the transport is set to tls, and the server is too old for that");
  }
  transcript_.server_nonce = challenge.nonce;
  transcript_.has_tls = challenge.tls;
  wire::ProofT proof;
  proof.mac = key_.sign(transcript_.signed_by("client"));
  state_ = State::proving;
  send_handshake(wire::Method::prove, wire::encode(proof));
  return {};
}

Result<> Channel::continue_handshake(const Buffer& message) {
  if (state_ == State::greeting) {
    return answer(SPATE_TRY(wire::decode<wire::ChallengeT>(message.span())));
  }
  const wire::ProofT proof = SPATE_TRY(wire::decode<wire::ProofT>(message.span()));
  if (!key_.verify(transcript_.signed_by("server"), proof.mac)) {
    return fail(EKEYREJECTED, "the server does not hold the cluster key");
  }
  if (transcript_.has_tls) {
    if (options_.rdma && options_.rdma->fabric->is_required()) {
      return fail(EPROTONOSUPPORT, "it requires TLS, and the transport is set to rdma; use auto");
    }
    if (is_sending()) return fail(EPROTO, "malformed reply: it came before its request was sent");
    state_ = State::securing;
    if (options_.on_tls) options_.on_tls();
    start_tls(TlsSide::client, key_.sign(transcript_.signed_by("secret")),
              [this] { become_ready(); });
    return {};
  }
  if (options_.rdma && options_.rdma->asks) return consider(proof.rdma.get());
  misses_rdma_ = options_.rdma.has_value();
  become_ready();
  return {};
}

Result<> Channel::consider(const wire::RdmaOfferT* offer) {
  const RdmaOptions& rdma = *options_.rdma;  // NOLINT(bugprone-unchecked-optional-access)
  const std::string& provider = rdma.fabric->options().provider;
  if (offer == nullptr || offer->provider != provider) {
    if (rdma.fabric->is_required()) {
      return fail(EPROTONOSUPPORT,
                  "it offers no RDMA by the {} provider, and the transport is set to rdma; see "
                  "'spate status', or use auto",
                  provider);
    }
    become_ready();
    return {};
  }
  if (offer->addresses.empty()) {
    return do_without_rdma({ENOTCONN, "the server can take no more; see 'spate status'"});
  }
  state_ = State::dialing;
  dialer_ = std::make_unique<rdma::Dialer>(
      *rdma.fabric, *rdma.queues,
      rdma::Dialer::Target{
          options_.address, options_.lane, offer->addresses, {key_, transcript_, offer->ticket}},
      rdma.patience, [self = self()](Result<rdma::Dialer::Connection> connection) {
        self->on_dialed(std::move(connection));
      });
  return {};
}

void Channel::on_dialed(Result<rdma::Dialer::Connection> connection) {
  dialer_.reset();
  if (!connection) {
    if (const Result<> going_on = do_without_rdma(connection.error()); !going_on) {
      close(going_on.error());
    }
    return;
  }
  exposure_ = std::move(connection->exposure);
  dialed_ = std::move(connection->link);
  send(handover_frame(), [this] {
    hand_over(std::move(dialed_));
    become_ready();
  });
}

Result<> Channel::do_without_rdma(const Error& cause) {
  const RdmaOptions& rdma = *options_.rdma;  // NOLINT(bugprone-unchecked-optional-access)
  if (rdma.fabric->is_required()) {
    const bool may_pass =
        rdma.fabric->check_usable() && cause.code != ENETUNREACH && cause.code != EMFILE;
    return fail(may_pass ? ENOTCONN : EPROTONOSUPPORT, "no RDMA: {}", cause.message);
  }
  rdma.on_failed(cause, /*was_connected=*/false);
  misses_rdma_ = true;
  become_ready();
  return {};
}

void Channel::become_ready() {
  state_ = State::ready;
  send_backlog();
  watch_for_life();
  receive_next();
}

void Channel::on_abandoned() {
  dialer_.reset();
  dialed_.reset();
}

void Channel::on_closed(const Error& cause) {
  const State was = std::exchange(state_, State::failed);
  if (options_.rdma && !is_retired_ && (was == State::dialing || exposure_)) {
    options_.rdma->on_failed(cause, was == State::ready);
  }
  std::string_view advice = "; check the address, that the server runs, and any firewall";
  if (cause.code == EKEYREJECTED) advice = "; check that the key file is this cluster's";
  if (cause.code == EKEYEXPIRED || cause.code == EKEYREVOKED) advice = "; ask for a new one";
  if (was == State::dialing) advice = "; check the RDMA network, as with rping";
  if (cause.code == EPROTONOSUPPORT || cause.code == EPERM) advice = "";
  const Error error{
      cause.code,
      was == State::ready
          ? fmt::format("lost the connection to {}: {}", options_.address, cause.message)
          : fmt::format("cannot connect to {}: {}{}", options_.address, cause.message, advice)};
  while (!calls_.empty()) finish(calls_.begin(), fail(error));
  lapsed_offers_.clear();
  // Unpinning all that it holds may take long.
  if (options_.rdma && exposure_)
    options_.rdma->fabric->helpers().post([last = std::move(exposure_)] {});
}

}  // namespace spate::io
