// The contract of Network and Server, on each transport.
#include "transport_fixture.h"

namespace spate::io {
namespace {

class Transport : public TransportFixture, public ::testing::WithParamInterface<std::string> {
 protected:
  void SetUp() override {
    start_both(GetParam() == "rdma" ? TransportMode::rdma : TransportMode::tcp);
    if (GetParam() == "tls") network = make_tcp_network(client_loop, key.with_tls(true));
  }

  static bool is_served(RawPeer& raw) {
    return raw.send(must(request_frame(1, {Method::cut}))) && fails_with(raw.receive(), ENOSPC);
  }

  // In one piece, so that the rest are waiting by the time that the first is held.
  static void send_mebibyte_reads(RawPeer& raw, uint64_t count) {
    const Call read{.method = Method::read, .landing = {Buffer::allocate(mib)}};
    std::string frames;
    for (uint64_t id = 1; id <= count; ++id) frames += must(request_frame(id, read)).front().view();
    raw.send({Buffer::copy_of(frames)});
  }

  std::deque<RawPeer> keep_connections_busy(size_t count) {
    std::deque<RawPeer> busy;
    while (busy.size() < count) {
      send_mebibyte_reads(busy.emplace_back(connect_authenticated()), 1);
      await_held(busy.size());
    }
    return busy;
  }
};

INSTANTIATE_TEST_SUITE_P(Each, Transport, ::testing::Values("tcp", "tls", "rdma"),
                         [](const auto& info) { return info.param; });

TEST_P(Transport, PipelinedCallsOfEverySizeLandInTheCallersBuffers) {
  std::vector<std::pair<std::string, std::future<Result<Reply>>>> calls;
  for (size_t size = 0; size < max_bulk_bytes; size = size * 5 / 4 + 1) {
    const std::string bytes = noise(size, size);
    calls.emplace_back(bytes, start(echo(bytes)));
  }
  for (auto& [bytes, future] : calls) EXPECT_TRUE(echoed(std::move(future)) == bytes);

  const Call call = echo("abcd");
  EXPECT_EQ(must(start(call).get()).segments[1].data(), call.landing[1].data());
}

TEST_P(Transport, ASlowCallDoesNotHoldUpLaterOnes) {
  auto slow = start({Method::read});
  EXPECT_EQ(echoed(start(echo("quick"))), "quick");
  answer_held({Buffer::copy_of("at last")});
  EXPECT_EQ(must(slow.get()).message.view(), "at last");
}

TEST_P(Transport, TheServersErrorReachesTheCaller) {
  EXPECT_TRUE(fails_with(start({Method::cut}).get(), ENOSPC, "the disk is full"));
}

TEST_P(Transport, AWrongKeyIsNamedAndNothingReachesTheHandler) {
  network = make_network(client_loop, ClusterKey("some other cluster's key"), *fabric);
  EXPECT_TRUE(fails_with(start({Method::read}).get(), EKEYREJECTED, "wrong cluster key"));
  RawPeer raw = connect_raw();
  raw.send(must(request_frame(1, {Method::read})));
  EXPECT_TRUE(fails_with(raw.receive(), EKEYREJECTED, "must authenticate"));
  EXPECT_EQ(most_held, 0);
}

TEST_P(Transport, AnUnreachableServerIsNamedAndFoundAgainWhenItReturns) {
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

TEST_P(Transport, ABusyPortIsNamed) {
  EXPECT_TRUE(fails_with(Server::listen(client_loop, key, {server->address()}), EADDRINUSE,
                         server->address().text()));
}

TEST_P(Transport, AReplyAfterTheTimeoutTouchesNeitherItsBufferNorThatOfALaterCall) {
  for (const size_t size : {size_t{9}, mib}) {
    EXPECT_EQ(echoed(start(echo("connected"))), "connected");
    const Buffer landing = Buffer::copy_of(noise(size, 1));
    auto late = start({.method = Method::read, .landing = {landing}, .timeout = 1s});
    EXPECT_EQ(echoed(start(echo("alive"))), "alive");
    EXPECT_TRUE(fails_with(late.get(), ETIMEDOUT, "no answer"));
    auto later = start({.method = Method::read, .landing = {Buffer::allocate(size)}});
    await_held(2);
    server_loop->post([&] {
      std::swap(held.front(), held.back());
      answer_held({{}, {Buffer::copy_of(noise(size, 2))}});
      answer_held({{}, {Buffer::copy_of(noise(size, 3))}});
    });
    EXPECT_TRUE(must(later.get()).segments.at(0).view() == noise(size, 2));
    EXPECT_TRUE(echoed(start(echo(noise(size, 4)))) == noise(size, 4));
    EXPECT_TRUE(landing.view() == noise(size, 1));
  }
}

TEST_P(Transport, ShortSegmentsFillTheStartsOfTheirBuffersAlone) {
  Call call{.method = Method::read};
  Reply reply;
  for (size_t i = 0; i < max_segments; ++i) {
    call.landing.push_back(Buffer::copy_of(std::string(5000, '.')));
    if (i < 1000) reply.segments.push_back(Buffer::copy_of(noise(i % 3 * 2500, i)));
  }
  auto answered = start(call);
  answer_held(reply);
  EXPECT_EQ(must(answered.get()).segments.size(), 1000);
  for (size_t i = 0; i < max_segments; ++i) {
    std::string expected = i < 1000 ? noise(i % 3 * 2500, i) : "";
    expected.resize(5000, '.');
    ASSERT_TRUE(call.landing[i].view() == expected) << i;
  }
}

TEST_P(Transport, ALargeMessageArrivesWhole) {
  const Call call{
      .method = Method::write, .message = Buffer::copy_of(noise(4 * mib)), .landing = {{}, {}}};
  EXPECT_TRUE(must(start(call).get()).message.view() == call.message.view());
}

TEST_P(Transport, RequestsReachTheHandlerInOrder) {
  auto large = start({.method = Method::read, .payload = Buffer::copy_of(noise(8 * mib))});
  auto small = start({Method::read});
  answer_held({Buffer::copy_of("first")});
  answer_held({Buffer::copy_of("second")});
  EXPECT_EQ(must(large.get()).message.view(), "first");
  EXPECT_EQ(must(small.get()).message.view(), "second");
}

TEST_P(Transport, DisconnectingFailsTheCallsAndTellsTheServer) {
  auto call = start({Method::read});
  await_held(1);
  client_loop.post([this] { network->disconnect(server->address().text()); });
  EXPECT_TRUE(fails_with(call.get(), ENOTCONN));
  EXPECT_TRUE(comes_true([this] { return peers.front()->is_gone.load(); }));
  EXPECT_EQ(echoed(start(echo("anew"))), "anew");
}

TEST_P(Transport, AReplyLargerThanItsLandingIsRefused) {
  for (const size_t size : {size_t{4}, 64 * kib}) {
    auto call = start(
        {.method = Method::read, .landing = {Buffer::allocate(size), Buffer::allocate(size)}});
    answer_held({{}, {Buffer::copy_of(noise(size + 1))}});
    EXPECT_TRUE(fails_with(call.get(), EPROTO, "more data than was asked for"));
  }
}

TEST_P(Transport, AnOversizedCallIsRefusedBeforeItIsSent) {
  const Call call{.method = Method::write, .payload = Buffer::allocate(max_bulk_bytes + 1)};
  EXPECT_TRUE(fails_with(start(call).get(), EMSGSIZE, "limit"));
}

TEST_P(Transport, MalformedAndOversizedFramesAreNamedAndTheServerGoesOn) {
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
    RawPeer raw = connect_authenticated();
    raw.send(frame);
    EXPECT_TRUE(fails_with(raw.receive(), code, words));
  }
  RawPeer stranger = connect_raw();
  stranger.send(header_only({.method = Method::hello, .message_bytes = mib}));
  EXPECT_TRUE(fails_with(stranger.receive(), EMSGSIZE));
  EXPECT_EQ(echoed(start(echo("unharmed"))), "unharmed");
}

TEST_P(Transport, AFullLaneSlowsItsCallersAndNoOthers) {
  listen({.lane_bytes = 5 * mib + 512 * kib});
  std::vector<std::future<Result<Reply>>> calls(20);
  for (auto& call : calls) call = start({.method = Method::read, .payload = Buffer::allocate(mib)});
  await_held(3);
  EXPECT_EQ(echoed(start(echo("another lane"), Lane::forward_1)), "another lane");
  for (size_t i = 0; i < calls.size(); ++i) answer_held();
  for (auto& call : calls) must(call.get());
  EXPECT_EQ(most_held, 3);
}

TEST_P(Transport, GreedyPeersWhoseCallsAreStuckLeaveRoomForAQuietOne) {
  listen({.lane_bytes = 16 * mib});
  std::deque<RawPeer> greedy;
  size_t expected = 0;
  // Each gets half of what it finds free.
  for (size_t i = 0; i < 3; ++i) {
    greedy.push_back(connect_authenticated());
    send_mebibyte_reads(greedy[i], 50);
    await_held(expected += size_t{8} >> i);
  }
  EXPECT_EQ(echoed(start(echo("quiet"))), "quiet");
  EXPECT_EQ(most_held, 14);
}

TEST_P(Transport, TheWaitingRequestsOfAPeerThatLeftAreNotServed) {
  listen({.lane_bytes = mib});
  RawPeer leaving = connect_authenticated();
  send_mebibyte_reads(leaving, 2);
  await_held(1);
  ASSERT_EQ(shutdown(leaving.socket(), SHUT_WR), 0);
  // That ends an RDMA connection in both directions.
  if (GetParam() == "rdma") {
    EXPECT_TRUE(comes_true([this] { return peers.front()->is_gone.load(); }));
  }
  answer_held();
  if (GetParam() != "rdma") must(leaving.receive());
  EXPECT_TRUE(fails_with(leaving.receive(), ENOTCONN));
  EXPECT_EQ(echoed(start(echo("room"))), "room");
  ASSERT_EQ(peers.size(), 1);
  EXPECT_TRUE(peers.front()->is_gone);
}

TEST_P(Transport, ShortOfDescriptorsItClosesIdleConnectionsButNotThoseOfHeartbeats) {
  listen({.max_connections = 16});
  RawPeer node = connect_authenticated(Lane::control, /*for_heartbeats=*/true);
  auto busy = start({Method::read});
  await_held(1);
  std::deque<RawPeer> clients;
  while (clients.size() < 40) clients.push_back(connect_authenticated(Lane::control));
  EXPECT_LE(std::ranges::count_if(clients, is_served), 14);
  EXPECT_FALSE(is_served(clients.front()));
  EXPECT_TRUE(is_served(node));
  answer_held();
  must(busy.get());
}

TEST_P(Transport, WithEveryConnectionBusyAClientGetsInOnlyOnTheControlLane) {
  listen({.max_connections = 16});
  const std::deque<RawPeer> busy = keep_connections_busy(15);
  EXPECT_TRUE(fails_with(start(echo("x")).get(), EAGAIN, "limit on open files"));
  EXPECT_EQ(echoed(start(echo("lease"), Lane::control)), "lease");
}

TEST_P(Transport, ClientsThatTakeEveryConnectionDoNotKeepReplicationOut) {
  listen({.max_connections = 16});
  const std::deque<RawPeer> busy = keep_connections_busy(15);
  EXPECT_EQ(echoed(start(echo("update"), Lane::forward_2)), "update");
}

TEST_P(Transport, HeartbeatsAreServedWhileTheOtherLoopsAreStuck) {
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

TEST_P(Transport, APeerThatStallsIsDroppedAndItsMemoryFreed) {
  listen({.lane_bytes = mib, .stall_timeout = 500ms});
  RawPeer silent = connect_raw();
  RawPeer stalled = connect_authenticated();
  stalled.send(header_only({.method = Method::write, .payload_bytes = mib}));
  EXPECT_TRUE(fails_with(stalled.receive(), ENOTCONN));
  EXPECT_TRUE(fails_with(silent.receive(), ENOTCONN));
  EXPECT_EQ(echoed(start(echo("room"))), "room");
}

}  // namespace
}  // namespace spate::io
