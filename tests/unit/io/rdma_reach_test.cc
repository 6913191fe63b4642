// What each end of an RDMA connection can and cannot reach, tried with real reads and writes.
#include <sys/resource.h>

#include <set>

#include "io/rdma/listener.h"
#include "transport_fixture.h"

namespace spate::io::rdma {
namespace {

// Both ends of every connection are on one loop.
class Reaching : public ::testing::Test {
 protected:
  struct Pair {
    Dialer::Connection caller;
    std::unique_ptr<MessageLink> server;
    std::shared_ptr<PinnedPool> pool;
  };

  void SetUp() override {
    must(fabric.devices());
    listener = must(loop.run([this] { return Listener::listen(loop, fabric, true); }));
  }
  void TearDown() override { loop.stop(); }

  Result<Pair*> connect(const std::string& server, const ClusterKey& servers_key = key) {
    Pair& pair = pairs.emplace_back();
    const Transcript transcript{Lane::read, make_nonce(), make_nonce()};
    uint64_t number = 0;
    const wire::RdmaOfferT offer = must(loop.run([&]() -> Result<wire::RdmaOfferT> {
      return listener->offer(key, transcript, 60s, [&](Knock knock, const Ticket&) {
        pair.server = must(knock.accept(queues, {servers_key, transcript, number}));
        pair.pool = knock.pool;
      });
    }));
    number = offer.ticket;
    pair.caller = SPATE_TRY(RawPeer::dial(
        fabric, queues,
        {server, Lane::read, {offer.addresses.front()}, {key, transcript, offer.ticket}}));
    return &pair;
  }

  Result<std::string> read(MessageLink& link, const Domain& domain, const wire::Window& window) {
    const Registration into = must(domain.allocate(window.bytes(), Reach::our_device));
    const Buffer local(nullptr, into.bytes);
    SPATE_TRY(wait_for<void>([&](Callback<> done) {
      loop.post([&, done = std::move(done)]() mutable {
        std::vector<Operation> operations;
        operations.push_back({Operation::Kind::read, local, into.region, window});
        link.transfer(std::move(operations), std::move(done));
      });
    }));
    return std::string(local.view());
  }

  Result<std::string> read_as_server(Pair& pair, const wire::Window& window) {
    return read(*pair.server, pair.pool->domain(), window);
  }

  std::unique_ptr<Offer> offer_to(const Pair& pair, const Buffer& payload) {
    return fabric.exposures().offer(pair.caller.exposure, payload, {});
  }

  Fabric fabric{[] {
                  TransportOptions options = test_transport();
                  options.devices.resize(1);
                  return options;
                }(),
                {.staging_bytes = 2 * mib}};
  EventLoop loop{"both"};
  Queues queues{loop, 8};
  std::unique_ptr<Listener> listener;
  std::deque<Pair> pairs;
  const Buffer secret = Buffer::copy_of(noise(64 * kib));
};

TEST_F(Reaching, AServerCannotUseTheKeyThatAnotherWasGiven) {
  for (const bool is_registered : {false, true}) {
    if (is_registered) must(fabric.register_memory(secret.span()));
    Pair& chosen = *must(connect("chosen"));
    const std::unique_ptr<Offer> offer = offer_to(chosen, secret);
    ASSERT_EQ(offer->is_direct(), is_registered);
    const wire::Window window = offer->message().payload.at(0);
    EXPECT_TRUE(fails_with(read_as_server(*must(connect("another")), window), ENOTCONN));
    EXPECT_TRUE(must(read_as_server(chosen, window)) == secret.view());
  }
}

TEST_F(Reaching, AServerCannotReachPastARegionNorAfterItIsUnregistered) {
  const Buffer part = secret.slice(100, 5000);
  must(fabric.register_memory(part.span()));
  Pair& pair = *must(connect("server"));
  const wire::Window window = offer_to(pair, part)->message().payload.at(0);
  const wire::Window longer(window.address(), window.key(), window.bytes() + 1);
  EXPECT_TRUE(fails_with(read_as_server(*must(connect("server")), longer), ENOTCONN));
  EXPECT_TRUE(must(read_as_server(pair, window)) == part.view());
  must(fabric.unregister_memory(part.data()));
  EXPECT_TRUE(fails_with(read_as_server(pair, window), ENOTCONN));
}

TEST_F(Reaching, ACallerCannotReadAServersPoolEvenWithItsKey) {
  const auto read_pool = [this](Reach reach) {
    Pair& pair = *must(connect("server"));
    const Registration pinned = must(pair.pool->domain().add(secret.span(), reach));
    return read(*pair.caller.link, *pair.caller.exposure->domain, pinned.window_on(secret.span()));
  };
  EXPECT_TRUE(fails_with(read_pool(Reach::our_device), ENOTCONN));
  EXPECT_TRUE(must(read_pool(Reach::peers)) == secret.view());
}

TEST_F(Reaching, StagingMemoryThatPassesToAnotherServerIsClosedToTheFirst) {
  Pair& first = *must(connect("first"));
  Pair& second = *must(connect("second"));
  const Buffer large = Buffer::copy_of(noise(2 * mib));
  std::unique_ptr<Offer> offer = offer_to(first, large);
  const wire::Window window = offer->message().payload.at(0);
  EXPECT_EQ(offer_to(second, secret), nullptr);
  offer.reset();
  offer = offer_to(second, large);
  ASSERT_NE(offer, nullptr);
  EXPECT_TRUE(fails_with(read_as_server(first, window), ENOTCONN));
}

TEST_F(Reaching, ATileThatIsShedStaysOpenForItsCallAlone) {
  must(fabric.register_memory(secret.span()));
  Pair& pair = *must(connect("server"));
  std::unique_ptr<Offer> offer = offer_to(pair, secret);
  const wire::Window window = offer->message().payload.at(0);
  fabric.exposures().make_do_with_less();
  EXPECT_FALSE(offer_to(pair, secret)->is_direct());
  EXPECT_TRUE(must(read_as_server(pair, window)) == secret.view());
  offer.reset();
  EXPECT_TRUE(fails_with(read_as_server(pair, window), ENOTCONN));
}

TEST_F(Reaching, ConnectionsTakeNoMoreThanTheirShareOfDescriptors) {
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
  const rlimit low{256, usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &low), 0);
  const Device& device = must(fabric.devices())->front();
  std::vector<std::shared_ptr<CompletionQueue>> opened;
  const Result<> outcome = loop.run([&]() -> Result<> {
    while (true) opened.push_back(SPATE_TRY(queues.completions(*must(Domain::open(device)))));
  });
  setrlimit(RLIMIT_NOFILE, &usual);
  loop.stop();
  EXPECT_TRUE(fails_with(outcome, EMFILE, "ulimit -n"));
  EXPECT_EQ(opened.size(), 15);  // The listener has one too.
}

TEST_F(Reaching, ARequestThatIsWithdrawnBeforeItIsAcceptedHarmsNothing) {
  std::optional<Knock> kept;
  const Transcript transcript{Lane::read, make_nonce(), make_nonce()};
  std::optional<Dialer> dialer;
  must(wait_for<void>([&](Callback<> done) {
    loop.post([&, done = std::move(done)]() mutable {
      const wire::RdmaOfferT offer = listener->offer(
          key, transcript, 60s, [&, done = std::move(done)](Knock knock, const Ticket&) mutable {
            kept = std::move(knock);
            loop.post([&, done = std::move(done)]() mutable {
              dialer.reset();
              done({});
            });
          });
      dialer.emplace(
          fabric, queues,
          Dialer::Target{"server", Lane::read, offer.addresses, {key, transcript, offer.ticket}},
          60s, [](auto) {});
    });
  }));
  Pair& pair = *must(connect("server"));
  kept.reset();
  EXPECT_TRUE(must(read_as_server(pair, offer_to(pair, secret)->message().payload.at(0))) ==
              secret.view());
}

TEST_F(Reaching, WhatAnswersWithoutTheKeyIsHungUpOn) {
  EXPECT_TRUE(fails_with(connect("server", ClusterKey("some other cluster's key")), EKEYREJECTED));
}

TEST_F(Reaching, ASenderStopsAtItsCreditsUntilTheReceiverReads) {
  Pair& pair = *must(connect("server"));
  const Buffer bytes = Buffer::copy_of(noise(mib));
  const auto move = [&](bool sends) {
    return must(loop.run([&] {
      iovec all{bytes.data(), bytes.size()};
      return sends ? pair.caller.link->send({&all, 1}, false) : pair.server->receive({&all, 1});
    }));
  };
  const size_t sent = move(true);
  EXPECT_EQ(sent, 8 * (8 * kib - 4));
  // A read comes back only after the sends before it, and after any credit that they had earned.
  const std::unique_ptr<Offer> offer = offer_to(pair, secret);
  must(read_as_server(pair, offer->message().payload.at(0)));
  EXPECT_EQ(move(true), 0);
  size_t received = 0;
  EXPECT_TRUE(comes_true([&] { return (received += move(false)) == sent; }));
  EXPECT_TRUE(comes_true([&] { return move(true) > 0; }));
}

std::multiset<std::string> paths_between(const std::vector<Device>& devices,
                                         const std::vector<std::string>& addresses,
                                         uint64_t turns) {
  std::multiset<std::string> paths;
  for (uint64_t turn = 100; turn < 100 + turns; ++turn) {
    const std::optional<Path> path = choose_path(devices, addresses, turn);
    if (path) paths.insert(path->from->name + ">" + path->to.text());
  }
  return paths;
}

TEST(RdmaPaths, KeepToTheirSubnetsAndSpreadOverTheDevices) {
  using Paths = std::multiset<std::string>;
  const std::vector<Device> rails{{.name = "a", .host = "192.0.2.1", .prefix_bits = 25},
                                  {.name = "b", .host = "192.0.2.129", .prefix_bits = 25}};
  EXPECT_EQ(paths_between(rails, {"192.0.2.130:1", "192.0.2.2:1", "198.51.100.1:1"}, 2),
            (Paths{"a>192.0.2.2:1", "b>192.0.2.130:1"}));
  EXPECT_EQ(paths_between(rails, {"198.51.100.1:1", "198.51.100.2:1"}, 2),
            (Paths{"a>198.51.100.1:1", "b>198.51.100.2:1"}));
  EXPECT_EQ(paths_between(rails, {"[2001:db8::1]:1", "127.0.0.1:1", "name:1", ""}, 2), Paths());
}

}  // namespace
}  // namespace spate::io::rdma

// The tcp provider keeps a few bytes for each request whose endpoint is closed without accepting
// it. NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() {
  return "leak:libfabric.so\n";
}
