// What RDMA adds to the contract: one-sided bulk, registered memory, and the choice of transport.
#include <sys/wait.h>

#include <csignal>

#include "transport_fixture.h"

namespace spate::io {
namespace {

class Rdma : public TransportFixture {
 protected:
  void SetUp() override { start_both(TransportMode::rdma); }

  const Traffic& traffic() const { return server->traffic(); }

  bool echoes(size_t size, Lane lane = Lane::write) {
    const std::string bytes = noise(size, ++seed);
    return echoed(start(echo(bytes), lane)) == bytes;
  }

  // Of 10 MiB, and not aligned.
  Buffer register_region() {
    Buffer region = Buffer::copy_of(noise(10 * mib + 3)).slice(3, 10 * mib);
    must(fabric->register_memory(region.span()));
    return region;
  }

  uint64_t seed = 0;
};

TEST_F(Rdma, BulkIsReadAndWrittenByTheServerUnlessItIsTiny) {
  EXPECT_TRUE(echoes(3 * mib));
  EXPECT_TRUE(echoes(100));
  EXPECT_EQ(traffic().rdma_read_bytes, 3 * mib);
  EXPECT_EQ(traffic().rdma_write_bytes, 3 * mib);
  EXPECT_EQ(traffic().rdma_message_bytes, 200);
  EXPECT_EQ(traffic().rdma_zero_copy_bytes + traffic().tcp_bytes + traffic().tcp_connections, 0);
  EXPECT_EQ(traffic().rdma_connections, 1);
}

TEST_F(Rdma, RegisteredMemoryIsUsedInPlaceUntilItIsUnregistered) {
  const Buffer region = register_region();
  // The payload and the second landing buffer each lie across two tiles.
  const Call call{
      .method = Method::write,
      .payload = region.slice(3 * mib + 1, 2 * mib),
      .landing = {region.slice(6 * mib + mib / 2, mib), region.slice(7 * mib + mib / 2, mib)}};
  const auto echoes_in_place = [&] {
    std::ranges::copy(noise(2 * mib, ++seed), reinterpret_cast<char*>(call.payload.data()));
    return echoed(start(call)) == call.payload.view();
  };
  EXPECT_TRUE(echoes_in_place());
  EXPECT_EQ(traffic().rdma_zero_copy_bytes, 4 * mib);
  must(fabric->unregister_memory(region.data()));
  EXPECT_TRUE(echoes_in_place());
  EXPECT_EQ(traffic().rdma_zero_copy_bytes, 4 * mib);
}

TEST_F(Rdma, ACallMayMixRegisteredBuffersWithOthers) {
  const Buffer whole = Buffer::copy_of(noise(4 * mib));
  must(fabric->register_memory(whole.slice(0, 3 * mib).span()));
  const Call call{.method = Method::write,
                  .payload = Buffer::copy_of(noise(2 * mib, 7)),
                  .landing = {whole.slice(2 * mib + 1, mib), whole.slice(0, mib)}};
  EXPECT_TRUE(echoed(start(call)) == call.payload.view());
  must(fabric->unregister_memory(whole.data()));
}

TEST_F(Rdma, RegionsMayNotOverlapNorBeUnregisteredInUse) {
  const Buffer region = register_region();
  EXPECT_TRUE(fails_with(fabric->register_memory(region.slice(mib, 1).span()), EEXIST));
  EXPECT_TRUE(fails_with(fabric->register_memory({region.data() - 1, 2}), EEXIST));
  EXPECT_TRUE(fails_with(fabric->register_memory({region.data(), 0}), EINVAL));
  EXPECT_TRUE(fails_with(fabric->unregister_memory(region.data() + 1), ENOENT));
  auto call = start({.method = Method::read, .landing = {region.slice(0, mib)}});
  await_held(1);
  EXPECT_TRUE(fails_with(fabric->unregister_memory(region.data()), EBUSY));
  answer_held();
  must(call.get());
  must(fabric->unregister_memory(region.data()));
}

TEST_F(Rdma, ALateWriteCannotLandInRegisteredMemory) {
  const Buffer region = register_region();
  const std::string before(region.view());
  EXPECT_TRUE(echoes(1));
  auto late = start({.method = Method::read, .landing = {region.slice(0, mib)}, .timeout = 2s});
  EXPECT_TRUE(echoes(1));  // So the server is not taken for dead.
  await_held(1);
  // The server has not learnt of the timeout when it writes.
  must(server_loop->run([&]() -> Result<> {
    EXPECT_TRUE(fails_with(late.get(), ETIMEDOUT));
    answer_held({{}, {Buffer::copy_of(noise(mib, 9))}});
    return {};
  }));
  EXPECT_TRUE(echoes(mib));
  EXPECT_TRUE(comes_true([this] { return traffic().rdma_connections == 1; }));
  EXPECT_TRUE(region.view() == before);
  must(fabric->unregister_memory(region.data()));
}

TEST_F(Rdma, PagesThatThePoolHasReplacedAreRegisteredAfresh) {
  for (int round = 0; round < 3; ++round) {
    const Buffer pages = Buffer::allocate_pages(mib);
    std::ranges::copy(noise(mib, ++seed), reinterpret_cast<char*>(pages.data()));
    auto call = start({.method = Method::read, .landing = {Buffer::allocate(mib)}});
    answer_held({{}, {pages}});
    EXPECT_TRUE(must(call.get()).segments.at(0).view() == pages.view());
    EXPECT_TRUE(comes_true([&] { return pages.owner().use_count() == 1; }));
    pages.forgo_reuse();
  }
}

TEST_F(Rdma, ShortOfStagingMemoryCallsWaitOrGoInMessages) {
  start_caller(test_transport(), {.staging_bytes = 4 * mib});
  std::vector<std::future<Result<Reply>>> calls(12);
  for (uint64_t i = 0; i < 12; ++i) calls[i] = start(echo(noise(mib, i)));
  for (uint64_t i = 0; i < 12; ++i) EXPECT_TRUE(echoed(std::move(calls[i])) == noise(mib, i));
  EXPECT_EQ(traffic().rdma_message_bytes, 0);

  start({.method = Method::read, .landing = {Buffer::allocate(4 * mib)}});
  await_held(1);
  EXPECT_TRUE(echoes(mib, Lane::forward_1));
  EXPECT_EQ(traffic().rdma_message_bytes, 2 * mib);
}

TEST_F(Rdma, AnOfferThatDoesNotMatchItsRequestIsRefused) {
  const Frame request = header_only({.method = Method::write, .payload_bytes = 4096});
  for (const auto& [id, bytes] :
       {std::pair<uint64_t, uint64_t>{1, 4095}, {1, UINT64_MAX}, {2, 4096}}) {
    RawPeer raw = connect_authenticated();
    wire::MemoryOfferT offer;
    offer.payload.emplace_back(0, 0, bytes);
    raw.send(offer_frame(id, offer));
    raw.send(request);
    EXPECT_TRUE(fails_with(raw.receive(), EPROTO, "memory offered"));
  }
}

TEST_F(Rdma, AnOfferOfMemoryThatIsNotThereCostsOnlyItsConnection) {
  listen({.lane_bytes = mib});
  RawPeer raw = connect_authenticated();
  wire::MemoryOfferT offer;
  offer.payload.emplace_back(4096, 12345, mib);
  raw.send(offer_frame(1, offer));
  raw.send(header_only({.method = Method::read, .payload_bytes = mib}));
  EXPECT_TRUE(fails_with(raw.receive(), ENOTCONN));
  EXPECT_TRUE(echoes(mib));
  EXPECT_EQ(most_held, 0);
}

TEST_F(Rdma, ATicketNeedsTheKeyAndIsGoodOnceOnItsOwnConnection) {
  RawPeer raw = connect_raw();
  RawPeer other = connect_raw();
  const wire::RdmaOfferT offer = *must(raw.greet(key, Lane::read)).rdma;
  must(other.greet(key, Lane::read));
  const auto go_on = [&](RawPeer& peer, const ClusterKey& with, const RawPeer& signing) {
    return peer.go_on_by_rdma(*fabric, offer, {with, signing.transcript(), offer.ticket});
  };
  EXPECT_TRUE(fails_with(go_on(raw, ClusterKey("some other cluster's key"), raw), ENOTCONN));
  EXPECT_TRUE(fails_with(go_on(other, key, other), ENOTCONN));
  must(go_on(raw, key, raw));
  EXPECT_TRUE(fails_with(go_on(other, key, raw), ENOTCONN));
  other.send(handover_frame());
  EXPECT_TRUE(fails_with(other.receive(), ENOTCONN));
  raw.send(must(request_frame(1, {Method::cut})));
  EXPECT_TRUE(fails_with(raw.receive(), ENOSPC));
}

TEST_F(Rdma, AServerWithoutItIsCalledByTcpUnlessItIsRequired) {
  server_has_rdma = false;
  listen({});
  EXPECT_TRUE(fails_with(start(echo("x")).get(), EPROTONOSUPPORT, "offers no RDMA"));
  EXPECT_TRUE(echoes(1, Lane::control));
}

TEST_F(Rdma, ACallerThatHasNoDeviceUsesTcp) {
  TransportOptions options = test_transport(TransportMode::automatic);
  options.devices = {"mlx5_9"};
  start_caller(options);
  EXPECT_TRUE(fails_with(fabric->devices(), ENODEV, "no RDMA device 'mlx5_9', only"));
  EXPECT_TRUE(echoes(mib));
  EXPECT_EQ(traffic().tcp_bytes, 2 * mib);
}

TEST_F(Rdma, ACallerThatWasLeftWithTcpTakesUpRdmaLaterWithoutLosingACall) {
  listen({.max_rdma_connections = 1});
  std::optional<RawPeer> occupant = connect_authenticated();
  ASSERT_TRUE(comes_true([this] { return traffic().rdma_connections == 1; }));
  start_caller(test_transport(TransportMode::automatic));
  EXPECT_TRUE(echoes(mib));
  EXPECT_EQ(traffic().tcp_bytes, 2 * mib);
  auto slow = start({Method::read});
  occupant.reset();
  EXPECT_TRUE(comes_true([this] { return echoes(64 * kib) && traffic().rdma_read_bytes > 0; }));
  answer_held();
  must(slow.get());
  EXPECT_TRUE(comes_true([this] { return traffic().tcp_connections == 0; }));
}

TEST_F(Rdma, AConnectionOutlivesALongWaitForMemoryButNotSilence) {
  listen({.lane_bytes = mib});
  const Call read{.method = Method::read, .landing = {Buffer::allocate(mib)}};
  auto first = start(read);
  start(read);  // The server reads nothing behind this one.
  await_held(1);
  EXPECT_EQ(first.wait_for(7s), std::future_status::timeout);
  must(server_loop->run([&]() -> Result<> {
    EXPECT_TRUE(fails_with(first.get(), ENOTCONN, "nothing comes by RDMA"));
    return {};
  }));
}

TEST_F(Rdma, AForkedChildUsesTcpAndLeavesTheParentsConnectionWhole) {
  const Buffer region = register_region();
  const Call call{.method = Method::write,
                  .payload = region.slice(0, 2 * mib),
                  .landing = {region.slice(2 * mib, mib), region.slice(3 * mib, mib)}};
  must(start(call).get());
  const pid_t child = fork();
  if (child == 0) {
    const rdma::Fabric own(test_transport());
    _exit(!own.is_required() && fails_with(own.check_usable(), ECHILD, "forked") ? 0 : 1);
  }
  // Were these pages shared with the child, this would part them from the device.
  std::ranges::copy(noise(4 * mib, 5), reinterpret_cast<char*>(region.data()));
  EXPECT_TRUE(echoed(start(call)) == call.payload.view());
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(echoes(mib));
  EXPECT_EQ(traffic().rdma_zero_copy_bytes, 8 * mib);
  must(fabric->unregister_memory(region.data()));
}

TEST_F(Rdma, LoadingTheLibraryLeavesSignalsAndTheEnvironmentAlone) {
  for (const int signal : {SIGINT, SIGTERM, SIGILL}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    EXPECT_TRUE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) << signal;
  }
  EXPECT_EQ(std::getenv("FI_MR_CACHE_MAX_COUNT"), nullptr);
}

}  // namespace
}  // namespace spate::io
