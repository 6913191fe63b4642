// A Link that speaks TLS 1.3 over a TCP link. Both ends have agreed on a secret, which serves as a
// pre-shared key, so there are no certificates. A key exchange still gives forward secrecy.
#pragma once

#include <memory>
#include <string>

#include "io/tcp_link.h"

namespace spate::io {

enum class TlsSide { client, server };

class TlsLink final : public Link {
 public:
  // RFC 8446 allows AES-GCM about six times as many.
  static constexpr uint64_t default_records_per_key = uint64_t{1} << 22;

  TlsLink(EventLoop& loop, std::unique_ptr<TcpLink> tcp, TlsSide side, std::string secret,
          uint64_t records_per_key = default_records_per_key);
  ~TlsLink() override;

  // Nothing may be sent or received until this has succeeded. `done` may run inside the call, and
  // does not run if the link is destroyed first.
  void shake_hands(Callback<> done);

  Result<size_t> receive(std::span<iovec> into) override;
  // What it counts as sent may be held, encrypted, until the socket has room.
  Result<size_t> send(std::span<iovec> pieces, bool more) override;
  void when_readable(Task task) override;
  void when_writable(Task task) override;
  bool has_peer_left() const override;

 private:
  class Session;
  const std::shared_ptr<Session> session_;
};

}  // namespace spate::io
