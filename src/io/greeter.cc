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
  const wire::HelloT hello = SPATE_TRY(wire::decode<wire::HelloT>(message.span()));
  if (hello.nonce.size() != nonce_bytes || hello.lane > Lane::MAX) {
    return fail(EPROTO, "malformed message: a greeting with a bad nonce or lane");
  }
  transcript_ = {.lane = hello.lane, .client_nonce = hello.nonce, .server_nonce = make_nonce()};
  for_heartbeats_ = hello.heartbeats;
  asks_for_rdma_ = hello.rdma;
  wire::ChallengeT challenge;
  challenge.nonce = transcript_.server_nonce;
  send(SPATE_TRY(reply_frame(0, {.message = wire::encode(challenge)})));
  receive_header(max_handshake_bytes);
  return {};
}

Result<> Greeter::check_proof(const Buffer& message) {
  const wire::ProofT proof = SPATE_TRY(wire::decode<wire::ProofT>(message.span()));
  if (!key_.verify(transcript_.signed_by("client"), proof.mac)) {
    return fail(EKEYREJECTED, "wrong cluster key");
  }
  SPATE_TRY(admit_(transcript_.lane));
  done_(Greeted{detach(), std::move(transcript_), for_heartbeats_, asks_for_rdma_});
  return {};
}

void Greeter::on_malformed(const Error& cause) {
  refusal_ = cause;
  refuse(cause);
}

void Greeter::on_closed(const Error& cause) { done_(fail(refusal_.value_or(cause))); }

}  // namespace spate::io
