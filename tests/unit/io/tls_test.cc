// What someone on the way between a caller and a server can see and do.
#include <poll.h>

#include "io/tcp_listen.h"
#include "io/tls_link.h"
#include "transport_fixture.h"

namespace spate::io {
namespace {

// Relays one connection. `meddle` gets each run of bytes, and whether it is from the caller.
class Middleman {
 public:
  using Meddle = std::function<void(std::string&, bool)>;

  Middleman(RawPeer server, Meddle meddle)
      : server_(std::move(server)), meddle_(std::move(meddle)), thread_([this] { relay(); }) {}
  ~Middleman() { shutdown(server_.socket(), SHUT_RDWR); }

  std::string address() const { return listener_.address.text(); }

 private:
  void relay() {
    pollfd door{listener_.socket.get(), POLLIN};
    if (poll(&door, 1, 30'000) != 1) return;
    const FileDescriptor caller(accept(door.fd, nullptr, nullptr));
    std::array ends{pollfd{caller.get(), POLLIN}, pollfd{server_.socket(), POLLIN}};
    while (poll(ends.data(), ends.size(), 30'000) > 0) {
      const size_t from = ends[0].revents != 0 ? 0 : 1;
      std::string bytes(mib, '\0');
      bytes.resize(std::max<ssize_t>(recv(ends[from].fd, bytes.data(), bytes.size(), 0), 0));
      if (bytes.empty()) return;
      meddle_(bytes, from == 0);
      ::send(ends[1 - from].fd, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    }
  }

  const ListeningSocket listener_ = must(tcp_listen({"127.0.0.1", 0}));
  RawPeer server_;
  const Meddle meddle_;
  std::jthread thread_;
};

class Tls : public TransportFixture {
 protected:
  void start_with(bool server_requires, bool caller_requires) {
    server_requires_tls = server_requires;
    listen({});
    network = make_tcp_network(client_loop, key.with_tls(caller_requires));
  }

  std::future<Result<Reply>> echo_through(const Middleman& middleman, const std::string& text) {
    return start(echo(text), Lane::write, middleman.address());
  }

  bool is_overheard() {
    const std::string text = "the weights of an unreleased model";
    std::string heard;
    {
      const Middleman middleman(connect_raw(), [&](std::string& bytes, bool) { heard += bytes; });
      EXPECT_EQ(echoed(echo_through(middleman, text)), text);
    }
    return heard.contains("weights") || heard.contains("note");
  }

  // `bytes` are one frame of the handshake.
  template <class Message>
  static void rewrite(std::string& bytes, const std::function<void(Message&)>& change) {
    auto message =
        must(wire::decode<Message>(Buffer::copy_of(bytes.substr(sizeof(FrameHeader))).span()));
    change(message);
    const bool is_hello = std::is_same_v<Message, wire::HelloT>;
    bytes = must(is_hello ? request_frame(0, {Method::hello, wire::encode(message)})
                          : reply_frame(0, {wire::encode(message)}))
                .front()
                .view();
  }
};

TEST_F(Tls, WithoutItDataCanBeOverheard) {
  start_with(false, false);
  EXPECT_TRUE(is_overheard());
}

TEST_F(Tls, ACallerFollowsAServerThatRequiresIt) {
  start_with(true, false);
  EXPECT_FALSE(is_overheard());
}

TEST_F(Tls, AServerFollowsACallerThatRequiresIt) {
  start_with(false, true);
  EXPECT_FALSE(is_overheard());
}

TEST_F(Tls, NoRdmaIsUsedWithAServerThatRequiresIt) {
  server_requires_tls = server_has_rdma = true;
  listen({});
  start_caller(test_transport(TransportMode::automatic));
  EXPECT_EQ(echoed(start(echo(noise(mib)))), noise(mib));
  EXPECT_EQ(server->traffic().tcp_bytes, 2 * mib);
}

TEST_F(Tls, ACallerThatIsTooOldIsToldSo) {
  start_with(true, false);
  EXPECT_TRUE(fails_with(connect_raw().greet(key, Lane::read), EPROTONOSUPPORT, "requires TLS"));
}

TEST_F(Tls, AChangedBitEndsTheConnection) {
  start_with(true, false);
  const Middleman middleman(connect_raw(), [](std::string& bytes, bool) {
    if (bytes.size() > 4 * kib) bytes[2 * kib] ^= 1;
  });
  EXPECT_EQ(echoed(echo_through(middleman, "four")), "four");
  EXPECT_TRUE(fails_with(echo_through(middleman, noise(8 * kib)).get(), ENOTCONN));
  EXPECT_EQ(server->traffic().tcp_bytes, 8);
}

TEST_F(Tls, ACallerCannotBeTalkedOutOfIt) {
  start_with(true, false);
  const Middleman middleman(connect_raw(), [runs = 0](std::string& bytes, bool) mutable {
    if (++runs == 2)
      rewrite<wire::ChallengeT>(bytes, [](auto& challenge) { challenge.tls = false; });
  });
  EXPECT_TRUE(fails_with(echo_through(middleman, "text").get(), EKEYREJECTED));
}

TEST_F(Tls, AServerCannotBeTalkedOutOfIt) {
  start_with(false, true);
  const Middleman middleman(connect_raw(), [runs = 0](std::string& bytes, bool) mutable {
    if (++runs > 1) return;
    rewrite<wire::HelloT>(bytes, [](auto& hello) { hello.tls = wire::TlsStance::able; });
  });
  EXPECT_TRUE(fails_with(echo_through(middleman, "text").get(), EPROTONOSUPPORT, "set to tls"));
}

TEST_F(Tls, PlainBytesBehindTheProofDoNotPassForEncrypted) {
  start_with(true, false);
  const Middleman middleman(connect_raw(), [runs = 0](std::string& bytes, bool) mutable {
    if (++runs == 4) bytes += failure_frame(1, {ENOENT, "forged"}).front().view();
  });
  EXPECT_TRUE(fails_with(echo_through(middleman, "text").get(), EPROTO, "before TLS began"));
}

// Two links, end to end.
class TlsLinks : public ::testing::Test {
 protected:
  void TearDown() override { loop_.stop(); }

  // Gives the server's outcome.
  Result<> connect(const std::string& clients_secret, uint64_t records_per_key) {
    std::array<int, 2> ends{};
    EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
    const auto make = [&](int end, TlsSide side, const std::string& secret) {
      return std::make_unique<TlsLink>(loop_, std::make_unique<TcpLink>(loop_, FileDescriptor(end)),
                                       side, secret, records_per_key);
    };
    client_ = make(ends[0], TlsSide::client, clients_secret);
    server_ = make(ends[1], TlsSide::server, key.sign("secret"));
    return wait_for([this](Callback<> done) {
      loop_.post([this, done = std::move(done)]() mutable {
        client_->shake_hands([](const Result<>&) {});
        server_->shake_hands(std::move(done));
      });
    });
  }

  std::string carry(std::string bytes) {
    std::string arrived(bytes.size(), '\0');
    for (size_t sent = 0, received = 0; received < bytes.size();) {
      received += must(loop_.run([&]() -> Result<size_t> {
        iovec rest{bytes.data() + sent, bytes.size() - sent};
        if (rest.iov_len > 0) sent += SPATE_TRY(client_->send({&rest, 1}, false));
        iovec room{arrived.data() + received, arrived.size() - received};
        return server_->receive({&room, 1});
      }));
    }
    return arrived;
  }

 private:
  EventLoop loop_{"links"};
  std::unique_ptr<TlsLink> client_;
  std::unique_ptr<TlsLink> server_;
};

TEST_F(TlsLinks, NeedTheSameSecret) {
  EXPECT_TRUE(fails_with(connect(key.sign("another"), 1000), ENOTCONN, "TLS: "));
}

TEST_F(TlsLinks, CarryBytesAcrossFullSocketsAndChangesOfKey) {
  must(connect(key.sign("secret"), 7));
  EXPECT_TRUE(carry(noise(5 * mib + 1)) == noise(5 * mib + 1));
}

}  // namespace
}  // namespace spate::io
