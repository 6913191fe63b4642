#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <condition_variable>
#include <cstring>
#include <deque>

#include "base/checksum.h"
#include "base/files.h"
#include "io/frame.h"
#include "io/handshake.h"
#include "io/tcp_network.h"
#include "io/tcp_server.h"
#include "support/results.h"
#include "support/scratch_folder.h"

namespace spate::io {
namespace {

using testing::fails_with;
using testing::must;
using wire::Method;

const ClusterKey key("the key of the test cluster");

// The server echoes a `write`, splitting the payload in two; fails a `cut`; and holds anything else
// until the test answers it.
class Transport : public ::testing::Test {
 protected:
  void SetUp() override { listen({}); }
  void TearDown() override {
    client_loop.stop();
    stop_server();
  }

  void listen(TcpServer::Options options, uint16_t port = 0) {
    stop_server();
    options.listen = {"127.0.0.1", port};
    server_loop = std::make_unique<EventLoop>("server");
    server = must(TcpServer::listen(*server_loop, key, options));
    server->serve([this](Lane) -> EventLoop& { return *server_loop; },
                  std::bind_front(&Transport::handle, this));
  }

  void stop_server() {
    if (server_loop) server_loop->stop();
    held.clear();
    peers.clear();
    server.reset();
    server_loop.reset();
  }

  void handle(Request request, Callback<Reply> done) {
    const Buffer& data = request.payload;
    if (request.method == Method::cut) return done(fail(ENOSPC, "the disk is full"));
    if (request.method == Method::write) {
      const size_t half = data.size() / 2;
      return done(
          Reply{request.message, {data.slice(0, half), data.slice(half, data.size() - half)}});
    }
    const std::lock_guard lock(mutex);
    held.push_back(std::move(done));
    peers.push_back(request.peer);
    most_held = std::max(most_held, held.size());
    arrived.notify_all();
  }

  void await_held(size_t count) {
    std::unique_lock lock(mutex);
    ASSERT_TRUE(arrived.wait_for(lock, 30s, [&] { return held.size() >= count; }));
  }

  void answer_held(Reply reply = {}) {
    await_held(1);
    std::unique_lock lock(mutex);
    Callback<Reply> done = std::move(held.front());
    held.pop_front();
    lock.unlock();
    done(std::move(reply));
  }

  std::future<Result<Reply>> start(Call call, Lane lane = Lane::write, std::string address = {}) {
    if (call.timeout == 0s) call.timeout = 30s;
    if (address.empty()) address = server->address().text();
    auto promise = std::make_shared<std::promise<Result<Reply>>>();
    client_loop.post([=, this] {
      network->call(address, lane, call,
                    [promise](Result<Reply> reply) { promise->set_value(reply); });
    });
    return promise->get_future();
  }

  static Call echo(const std::string& bytes) {
    return {
        .method = Method::write,
        .message = Buffer::copy_of("note"),
        .payload = Buffer::copy_of(bytes),
        .landing = {Buffer::allocate(bytes.size() / 2), Buffer::allocate(bytes.size() / 2 + 1)}};
  }

  static std::string echoed(std::future<Result<Reply>> future) {
    const Reply reply = must(future.get());
    return std::string(reply.segments.at(0).view()) + std::string(reply.segments.at(1).view());
  }

  FileDescriptor connect_raw() const {
    FileDescriptor raw(socket(AF_INET, SOCK_STREAM, 0));
    const sockaddr_in address{AF_INET, htons(server->address().port), {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(raw.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    return raw;
  }

  static void send_raw(const FileDescriptor& raw, const Frame& frame) {
    for (const Buffer& piece : frame) must(write_fully(raw.get(), piece.view(), "socket"));
  }

  static Result<Buffer> receive_raw(const FileDescriptor& raw) {
    FrameHeader header;
    if (recv(raw.get(), &header, sizeof header, MSG_WAITALL) <= 0) return fail(ENOTCONN, "closed");
    Buffer body = Buffer::allocate(header.body_bytes());
    recv(raw.get(), body.data(), body.size(), MSG_WAITALL);
    if (header.kind == FrameKind::failure) return fail(parse_failure(body));
    return body;
  }

  Result<FileDescriptor> greet(Lane lane, bool for_heartbeats = false) const {
    FileDescriptor raw = connect_raw();
    wire::HelloT hello;
    hello.lane = lane;
    hello.heartbeats = for_heartbeats;
    hello.nonce = make_nonce();
    send_raw(raw, must(request_frame(0, {Method::hello, wire::encode(hello)})));
    const auto challenge = must(wire::decode<wire::ChallengeT>(must(receive_raw(raw)).span()));
    wire::ProofT proof;
    proof.mac = key.sign(Transcript{hello.lane, hello.nonce, challenge.nonce}.signed_by("client"));
    send_raw(raw, must(request_frame(0, {Method::prove, wire::encode(proof)})));
    SPATE_TRY(receive_raw(raw));
    return raw;
  }

  FileDescriptor connect_authenticated() const { return must(greet(Lane::write)); }

  static bool is_served(const FileDescriptor& raw) {
    const Buffer front = must(request_frame(1, {Method::cut})).front();
    return send(raw.get(), front.data(), front.size(), MSG_NOSIGNAL) > 0 &&
           fails_with(receive_raw(raw), ENOSPC);
  }

  static void send_mebibyte_read(const FileDescriptor& raw, uint64_t id) {
    send_raw(raw,
             must(request_frame(id, {.method = Method::read, .landing = {Buffer::allocate(mib)}})));
  }

  static Frame header_only(FrameHeader header) {
    header.kind = FrameKind::request;
    header.call_id = 1;
    header.header_checksum = crc32c(std::as_bytes(std::span(&header, 1)).first(sizeof header - 4));
    return {Buffer::copy_of({reinterpret_cast<const char*>(&header), sizeof header})};
  }

  std::unique_ptr<EventLoop> server_loop;
  std::unique_ptr<TcpServer> server;
  EventLoop client_loop{"client"};
  std::unique_ptr<Network> network = make_tcp_network(client_loop, key);
  std::mutex mutex;
  std::condition_variable arrived;
  std::deque<Callback<Reply>> held;
  std::vector<std::shared_ptr<const Peer>> peers;  // Of each request ever held.
  size_t most_held = 0;
};

TEST_F(Transport, PipelinedCallsOfEverySizeLandInTheCallersBuffers) {
  Random random(1);
  std::vector<std::pair<std::string, std::future<Result<Reply>>>> calls;
  for (size_t size = 0; size < max_bulk_bytes; size = size * 5 / 4 + 1) {
    std::string bytes(size, '\0');
    for (size_t i = 0; i < size; i += 1 + size / 999) bytes[i] = static_cast<char>(random.next());
    calls.emplace_back(bytes, start(echo(bytes)));
  }
  for (auto& [bytes, future] : calls) EXPECT_TRUE(echoed(std::move(future)) == bytes);

  const Call call = echo("abcd");
  EXPECT_EQ(must(start(call).get()).segments[1].data(), call.landing[1].data());
}

TEST_F(Transport, ASlowCallDoesNotHoldUpLaterOnes) {
  auto slow = start({Method::read});
  EXPECT_EQ(echoed(start(echo("quick"))), "quick");
  answer_held({Buffer::copy_of("at last")});
  EXPECT_EQ(must(slow.get()).message.view(), "at last");
}

TEST_F(Transport, TheServersErrorReachesTheCaller) {
  EXPECT_TRUE(fails_with(start({Method::cut}).get(), ENOSPC, "the disk is full"));
}

TEST_F(Transport, AWrongKeyIsNamedAndNothingReachesTheHandler) {
  network = make_tcp_network(client_loop, ClusterKey("some other cluster's key"));
  EXPECT_TRUE(fails_with(start({Method::read}).get(), EKEYREJECTED, "wrong cluster key"));
  const FileDescriptor raw = connect_raw();
  send_raw(raw, must(request_frame(1, {Method::read})));
  EXPECT_TRUE(fails_with(receive_raw(raw), EKEYREJECTED, "must authenticate"));
  EXPECT_EQ(most_held, 0);
}

TEST_F(Transport, AnUnreachableServerIsNamedAndFoundAgainWhenItReturns) {
  const Address address = server->address();
  auto cut_off = start({Method::read});
  await_held(1);
  stop_server();
  EXPECT_TRUE(fails_with(cut_off.get(), ENOTCONN, "lost the connection to " + address.text()));
  EXPECT_TRUE(fails_with(start(echo("x"), Lane::write, address.text()).get(), ENOTCONN,
                         address.text() + ": Connection refused"));
  listen({}, address.port);
  EXPECT_EQ(echoed(start(echo("back"))), "back");
}

TEST_F(Transport, ABusyPortIsNamed) {
  EXPECT_TRUE(fails_with(TcpServer::listen(client_loop, key, {server->address()}), EADDRINUSE,
                         server->address().text()));
}

TEST_F(Transport, AReplyAfterTheTimeoutDoesNotTouchTheCallersBuffer) {
  const Buffer landing = Buffer::copy_of("untouched");
  auto late = start({.method = Method::read, .landing = {landing}, .timeout = 300ms});
  EXPECT_EQ(echoed(start(echo("alive"))), "alive");
  EXPECT_TRUE(fails_with(late.get(), ETIMEDOUT, "no answer"));
  answer_held({{}, {Buffer::copy_of("scribbled")}});
  EXPECT_EQ(echoed(start(echo("after it"))), "after it");
  EXPECT_EQ(landing.view(), "untouched");
}

TEST_F(Transport, AReplyLargerThanItsLandingIsRefused) {
  auto call = start({.method = Method::read, .landing = {Buffer::allocate(4)}});
  answer_held({{}, {Buffer::copy_of("too long")}});
  EXPECT_TRUE(fails_with(call.get(), EPROTO, "more data than was asked for"));
}

TEST_F(Transport, AnOversizedCallIsRefusedBeforeItIsSent) {
  const Call call{.method = Method::write, .payload = Buffer::allocate(max_bulk_bytes + 1)};
  EXPECT_TRUE(fails_with(start(call).get(), EMSGSIZE, "limit"));
}

TEST_F(Transport, MalformedAndOversizedFramesAreNamedAndTheServerGoesOn) {
  Frame damaged = must(request_frame(1, {Method::read, Buffer::copy_of("message")}));
  damaged[0].data()[sizeof(FrameHeader)] ^= std::byte{1};
  const std::vector<std::tuple<Frame, int, std::string>> cases{
      {{Buffer::copy_of(std::string(100, 'G'))}, EPROTO, "not in the SpateFS protocol"},
      {header_only({.version = 2}), EPROTONOSUPPORT, "version 2"},
      {header_only({.message_bytes = 1U << 31}), EMSGSIZE, "oversized"},
      {header_only({.payload_bytes = 1U << 31}), EMSGSIZE, "oversized"},
      {header_only({.reply_room_bytes = 1U << 31}), EMSGSIZE, "oversized"},
      {header_only({.segment_count = 1}), EPROTO, "not a request"},
      {damaged, EBADMSG, "checksum"}};
  for (const auto& [frame, code, words] : cases) {
    const FileDescriptor raw = connect_authenticated();
    send_raw(raw, frame);
    EXPECT_TRUE(fails_with(receive_raw(raw), code, words));
  }
  const FileDescriptor stranger = connect_raw();
  send_raw(stranger, header_only({.method = Method::hello, .message_bytes = mib}));
  EXPECT_TRUE(fails_with(receive_raw(stranger), EMSGSIZE));
  EXPECT_EQ(echoed(start(echo("unharmed"))), "unharmed");
}

TEST_F(Transport, AFullLaneSlowsItsCallersAndNoOthers) {
  listen({.lane_bytes = 5 * mib + 512 * kib});
  std::vector<std::future<Result<Reply>>> calls(20);
  for (auto& call : calls) call = start({.method = Method::read, .payload = Buffer::allocate(mib)});
  await_held(3);
  EXPECT_EQ(echoed(start(echo("another lane"), Lane::forward_1)), "another lane");
  for (size_t i = 0; i < calls.size(); ++i) answer_held();
  for (auto& call : calls) must(call.get());
  EXPECT_EQ(most_held, 3);
}

TEST_F(Transport, GreedyPeersWhoseCallsAreStuckLeaveRoomForAQuietOne) {
  listen({.lane_bytes = 16 * mib});
  std::vector<FileDescriptor> greedy(3);
  size_t expected = 0;
  // Each gets half of what it finds free.
  for (size_t i = 0; i < greedy.size(); ++i) {
    greedy[i] = connect_authenticated();
    for (uint64_t id = 1; id <= 50; ++id) send_mebibyte_read(greedy[i], id);
    await_held(expected += size_t{8} >> i);
  }
  EXPECT_EQ(echoed(start(echo("quiet"))), "quiet");
  EXPECT_EQ(most_held, 14);
}

TEST_F(Transport, TheWaitingRequestsOfAPeerThatLeftAreNotServed) {
  listen({.lane_bytes = mib});
  const FileDescriptor leaving = connect_authenticated();
  // In one piece, so that the second is waiting by the time that the first is held.
  const Buffer request =
      must(request_frame(1, {.method = Method::read, .landing = {Buffer::allocate(mib)}})).front();
  send_raw(leaving, {Buffer::copy_of(std::string(request.view()) + std::string(request.view()))});
  await_held(1);
  ASSERT_EQ(shutdown(leaving.get(), SHUT_WR), 0);
  answer_held();
  must(receive_raw(leaving));
  EXPECT_TRUE(fails_with(receive_raw(leaving), ENOTCONN));
  EXPECT_EQ(echoed(start(echo("room"))), "room");
  ASSERT_EQ(peers.size(), 1);
  EXPECT_TRUE(peers.front()->is_gone);
}

TEST_F(Transport, ShortOfDescriptorsItClosesIdleConnectionsButNotThoseOfHeartbeats) {
  listen({.max_connections = 16});
  const FileDescriptor node = must(greet(Lane::control, /*for_heartbeats=*/true));
  auto busy = start({Method::read});
  await_held(1);
  std::vector<FileDescriptor> clients(40);
  for (FileDescriptor& client : clients) client = must(greet(Lane::control));
  EXPECT_LE(std::ranges::count_if(clients, is_served), 14);
  EXPECT_FALSE(is_served(clients.front()));
  EXPECT_TRUE(is_served(node));
  answer_held();
  must(busy.get());
}

TEST_F(Transport, WithEveryConnectionBusyAClientGetsInOnlyOnTheControlLane) {
  listen({.max_connections = 16});
  std::vector<FileDescriptor> busy(15);
  for (size_t i = 0; i < busy.size(); ++i) {
    busy[i] = connect_authenticated();
    send_mebibyte_read(busy[i], 1);
    await_held(i + 1);
  }
  EXPECT_TRUE(fails_with(start(echo("x")).get(), EAGAIN, "limit on open files"));
  EXPECT_EQ(echoed(start(echo("lease"), Lane::control)), "lease");
}

TEST_F(Transport, ClientsThatTakeEveryConnectionDoNotKeepReplicationOut) {
  listen({.max_connections = 16});
  std::vector<FileDescriptor> busy(15);
  for (size_t i = 0; i < busy.size(); ++i) {
    busy[i] = connect_authenticated();
    send_mebibyte_read(busy[i], 1);
    await_held(i + 1);
  }
  EXPECT_EQ(echoed(start(echo("update"), Lane::forward_2)), "update");
}

TEST_F(Transport, HeartbeatsAreServedWhileTheOtherLoopsAreStuck) {
  EventLoop heartbeat_loop("heartbeats");
  listen({.heartbeat_loop = &heartbeat_loop});
  auto first = start({Method::heartbeat}, Lane::control);
  answer_held();
  must(first.get());
  std::promise<void> released;
  server_loop->post([stuck = released.get_future()] { stuck.wait(); });
  EXPECT_EQ(echoed(start(echo("alive"), Lane::control)), "alive");
  released.set_value();
  heartbeat_loop.stop();
  stop_server();
}

TEST_F(Transport, APeerThatStallsIsDroppedAndItsMemoryFreed) {
  listen({.lane_bytes = mib, .stall_timeout = 500ms});
  const FileDescriptor silent = connect_raw();
  const FileDescriptor stalled = connect_authenticated();
  send_raw(stalled, header_only({.method = Method::write, .payload_bytes = mib}));
  EXPECT_TRUE(fails_with(receive_raw(stalled), ENOTCONN));
  EXPECT_TRUE(fails_with(receive_raw(silent), ENOTCONN));
  EXPECT_EQ(echoed(start(echo("room"))), "room");
}

TEST(Addresses, AreReadAsPeopleTypeThem) {
  EXPECT_EQ(must(parse_address_list(" a.example:1, [::1]:65535,\n")),
            (std::vector<std::string>{"a.example:1", "[::1]:65535"}));
  for (const char* bad : {"", "host", "host:", ":1", "host:65536", "host:-1", "::1", "a b:1"}) {
    EXPECT_TRUE(fails_with(parse_address_list(bad), EINVAL, "address") ||
                fails_with(parse_address_list(bad), EINVAL, "port"))
        << bad;
  }
}

TEST(ClusterKeys, AreTheSameWhateverWhiteSpaceAnEditorAdds) {
  const testing::ScratchFolder folder;
  const ClusterKey made = must(ClusterKey::load_or_create(folder / "key"));
  const std::string text = must(read_small_file(folder / "key", kib));
  must(replace_file(folder / "copy", " " + text + "\r\n"));
  EXPECT_TRUE(must(ClusterKey::load(folder / "copy")).verify("text", made.sign("text")));
  EXPECT_FALSE(must(ClusterKey::load_or_create(folder / "new")).verify("text", made.sign("text")));
  must(replace_file(folder / "short", "secret"));
  EXPECT_TRUE(fails_with(ClusterKey::load(folder / "short"), EINVAL, "shorter than 16"));
}

}  // namespace
}  // namespace spate::io
