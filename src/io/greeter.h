// The server's end of a connection, until the peer has shown the cluster key or a token.
#pragma once

#include <optional>

#include "io/cluster_key.h"
#include "io/frame_stream.h"
#include "io/handshake.h"

namespace spate::io {

// Reads the handshake, then hands the socket on.
class Greeter final : public FrameStream {
 public:
  struct Greeted {
    FileDescriptor socket;
    Transcript transcript;  // Our proof of it is still to be sent.
    ClusterKey key;         // The one that the peer has proved.
    std::shared_ptr<const wire::TokenT> token;
    wire::HelloT hello;
  };

  // Says whether to take a peer that has proved its key, or else what to tell it. The token may be
  // null.
  using Admit = std::function<Result<>(Lane, const wire::TokenT*)>;

  Greeter(EventLoop& loop, const ClusterKey& key, Admit admit, Callback<Greeted> done);
  void start(FileDescriptor socket, Duration timeout);

 private:
  void on_header() override;
  void on_body(FrameBody body) override;
  void on_bulk(std::vector<Buffer>) override {}
  void on_malformed(const Error& cause) override;
  void on_closed(const Error& cause) override;

  Result<> challenge(const Buffer& message);
  Result<> check_proof(const Buffer& message);

  const ClusterKey& key_;
  const Admit admit_;
  Callback<Greeted> done_;
  wire::HelloT hello_;
  Transcript transcript_;
  std::optional<Error> refusal_;
};

}  // namespace spate::io
