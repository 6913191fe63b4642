#include "io/greeter.h"

#include "io/tcp_link.h"

namespace spate::io {

Greeter::Greeter(EventLoop& loop, const ClusterKey& key, Admit admit, Callback<Greeted> done)
    : FrameStream(loop), key_(key), admit_(std::move(admit)), done_(std::move(done)) {}

void Greeter::start(FileDescriptor socket, Duration timeout) {
  tune_socket(socket.get());
  attach(std::move(socket));
  loop().post_after(timeout, [weak = weak_from_this(), this] {
    if (const auto alive = weak.lock()) close({ETIMEDOUT, "it did not authenticate in time"});
  });
  receive_header(max_handshake_bytes);
}

void Greeter::on_header() {
  const auto next = transcript_.server_nonce.empty() ? wire::Method::hello : wire::Method::prove;
  if (header().kind != FrameKind::request || header().method != next ||
      header().payload_bytes != 0) {
    return on_malformed({EKEYREJECTED, "a connection must authenticate before anything else"});
  }
  receive_body();
}

void Greeter::on_body(FrameBody body) {
  const Result<> step =
      header().method == wire::Method::hello ? challenge(body.message) : check_proof(body.message);
  if (!step) on_malformed(step.error());
}

Result<> Greeter::challenge(const Buffer& message) {
  hello_ = SPATE_TRY(wire::decode<wire::HelloT>(message.span()));
  if (hello_.nonce.size() != nonce_bytes || hello_.lane > Lane::MAX) {
    return fail(EPROTO, "malformed message: a greeting with a bad nonce or lane");
  }
  if (key_.requires_tls() && hello_.tls == wire::TlsStance::unable) {
    return fail(EPROTONOSUPPORT, "the server requires TLS, and its caller is too old for that");
  }
  transcript_ = {.lane = hello_.lane,
                 .client_nonce = hello_.nonce,
                 .server_nonce = make_nonce(),
                 .has_tls = key_.requires_tls() || hello_.tls == wire::TlsStance::required};
  const wire::ChallengeT challenge{.nonce = transcript_.server_nonce, .tls = transcript_.has_tls};
  send(SPATE_TRY(reply_frame(0, {.message = wire::encode(challenge)})));
  receive_header(max_handshake_bytes);
  return {};
}

Result<> Greeter::check_proof(const Buffer& message) {
  const wire::ProofT proof = SPATE_TRY(wire::decode<wire::ProofT>(message.span()));
  ClusterKey key = hello_.token.empty() ? key_ : key_.derive(hello_.token);
  if (!key.verify(transcript_.signed_by("client"), proof.mac)) {
    return fail(EKEYREJECTED, "wrong {}", key.is_token() ? "token" : "cluster key");
  }
  std::shared_ptr<const wire::TokenT> token;
  if (key.is_token()) token = std::make_shared<wire::TokenT>(SPATE_TRY(key.token()));
  SPATE_TRY(admit_(transcript_.lane, token.get()));
  if (token && (hello_.heartbeats || hello_.lane > Lane::write)) {
    return fail(EPERM, "the servers' own connections need the cluster's key, not a token");
  }
  done_(Greeted{detach(), std::move(transcript_), std::move(key), std::move(token),
                std::move(hello_)});
  return {};
}

void Greeter::on_malformed(const Error& cause) {
  refusal_ = cause;
  refuse(cause);
}

void Greeter::on_closed(const Error& cause) { done_(fail(refusal_.value_or(cause))); }

}  // namespace spate::io
