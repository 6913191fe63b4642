// A caller that speaks frames by hand, by TCP or by RDMA, and blocks. For playing a peer that
// misbehaves.
#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/files.h"
#include "io/frame.h"
#include "io/rdma/dialer.h"
#include "io/tcp_link.h"
#include "support/results.h"

namespace spate::io {

class RawPeer {
 public:
  // `queues` are those of a loop that runs for as long as this lives.
  RawPeer(uint16_t port, rdma::Queues& queues)
      : queues_(queues), socket_(::socket(AF_INET, SOCK_STREAM, 0)) {
    const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
              0);
  }
  RawPeer(RawPeer&&) = default;
  RawPeer& operator=(RawPeer&&) = delete;
  ~RawPeer() {
    if (link_) on_loop([this] { link_.reset(); });
  }

  int socket() const { return socket_.get(); }
  const Transcript& transcript() const { return transcript_; }

  // Gives the server's proof.
  Result<wire::ProofT> greet(const ClusterKey& key, Lane lane, bool for_heartbeats = false) {
    wire::HelloT hello;
    hello.lane = lane;
    hello.heartbeats = for_heartbeats;
    hello.nonce = make_nonce();
    hello.rdma = true;
    send(*request_frame(0, {wire::Method::hello, wire::encode(hello)}));
    const Buffer challenge = SPATE_TRY(receive());
    transcript_ = {lane, hello.nonce,
                   SPATE_TRY(wire::decode<wire::ChallengeT>(challenge.span())).nonce};
    wire::ProofT proof;
    proof.mac = key.sign(transcript_.signed_by("client"));
    send(*request_frame(0, {wire::Method::prove, wire::encode(proof)}));
    return wire::decode<wire::ProofT>(SPATE_TRY(receive()).span());
  }

  Result<> go_on_by_rdma(rdma::Fabric& fabric, const wire::RdmaOfferT& offer, rdma::Ticket ticket) {
    link_ = SPATE_TRY(dial(fabric, queues_,
                           {"raw", transcript_.lane, offer.addresses, std::move(ticket)}))
                .link;
    SPATE_TRY(write_fully(socket_.get(), handover_frame().front().view(), "socket"));
    on_loop([this] {
      link_->hang_on(std::make_unique<TcpLink>(queues_.loop(), FileDescriptor(dup(socket_.get()))));
    });
    return {};
  }

  // What it gives must be destroyed on the loop.
  static Result<rdma::Dialer::Connection> dial(rdma::Fabric& fabric, rdma::Queues& queues,
                                               rdma::Dialer::Target target) {
    std::optional<rdma::Dialer> dialer;
    return wait_for<rdma::Dialer::Connection>([&](auto done) {
      queues.loop().post([&, done = std::move(done)]() mutable {
        dialer.emplace(fabric, queues, std::move(target), 60s,
                       [&, done = std::move(done)](auto connection) mutable {
                         dialer.reset();
                         done(std::move(connection));
                       });
      });
    });
  }

  // False if the connection has ended.
  bool send(const Frame& frame) {
    return std::ranges::all_of(
        frame, [this](const Buffer& piece) { return move_all(piece.span(), true); });
  }

  // The next frame's body, or the error that it tells of.
  Result<Buffer> receive() {
    FrameHeader header;
    if (!move_all(std::as_writable_bytes(std::span(&header, 1)), false))
      return fail(ENOTCONN, "closed");
    Buffer body = Buffer::allocate(header.body_bytes());
    if (!move_all(body.span(), false)) return fail(ENOTCONN, "closed");
    if (header.kind == FrameKind::failure) return fail(parse_failure(body));
    return body;
  }

 private:
  void on_loop(const std::function<void()>& task) {
    testing::must(queues_.loop().run([&]() -> Result<> {
      task();
      return {};
    }));
  }

  bool move_all(std::span<std::byte> bytes, bool sends) {
    if (!link_) {
      return bytes.empty() ||
             std::cmp_equal(bytes.size(),
                            sends ? ::send(socket(), bytes.data(), bytes.size(), MSG_NOSIGNAL)
                                  : recv(socket(), bytes.data(), bytes.size(), MSG_WAITALL));
    }
    while (!bytes.empty()) {
      const Result<size_t> count = wait_for<size_t>([&](auto done) {
        on_loop([&] {
          Task attempt = [&, done = std::move(done)]() mutable {
            iovec piece{bytes.data(), bytes.size()};
            done(sends ? link_->send({&piece, 1}, false) : link_->receive({&piece, 1}));
          };
          sends ? link_->when_writable(std::move(attempt))
                : link_->when_readable(std::move(attempt));
        });
      });
      if (!count) return false;
      bytes = bytes.subspan(*count);
    }
    return true;
  }

  rdma::Queues& queues_;
  FileDescriptor socket_;
  Transcript transcript_;
  std::unique_ptr<rdma::MessageLink> link_;
};

}  // namespace spate::io
