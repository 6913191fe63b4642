// A real server and a real caller, each on its own loop.
#pragma once

#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <thread>

#include "base/checksum.h"
#include "io/network.h"
#include "io/server.h"
#include "raw_peer.h"

namespace spate::io {

using testing::fails_with;
using testing::must;
using wire::Method;

inline const ClusterKey key("the key of the test cluster");

// libfabric's tcp provider on loopback, unless SPATE_TEST_RDMA_DEVICES names real devices.
inline TransportOptions test_transport(TransportMode mode = TransportMode::rdma) {
  const char* devices = std::getenv("SPATE_TEST_RDMA_DEVICES");
  if (devices == nullptr) return {mode, {"lo"}, "tcp"};
  return {mode, must(parse_device_list(devices))};
}

inline std::string noise(size_t size, uint64_t seed = 1) {
  Random random(seed);
  std::string bytes(size, static_cast<char>(seed));
  for (size_t i = 0; i < size; i += 1 + size / 999) bytes[i] = static_cast<char>(random.next());
  return bytes;
}

template <class Condition>
bool comes_true(Condition condition) {
  const TimePoint deadline = std::chrono::steady_clock::now() + 30s;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(10ms);
  }
  return true;
}

// The server echoes a `write`, splitting the payload in two; fails a `cut`; and holds anything else
// until the test answers it.
class TransportFixture : public ::testing::Test {
 protected:
  void start_both(TransportMode mode) {
    server_has_rdma = mode != TransportMode::tcp;
    listen({});
    start_caller(test_transport(mode));
  }

  // Before any call.
  void start_caller(TransportOptions options, rdma::Exposures::Limits limits = {}) {
    fabric.emplace(std::move(options), limits);
    network = make_network(client_loop, key, *fabric);
    std::ignore = fabric->devices();  // Or loading them could take a call's time.
  }

  void TearDown() override {
    client_loop.stop();
    stop_server();
  }

  void listen(Server::Options options, uint16_t port = 0) {
    stop_server();
    options.listen = {"127.0.0.1", port};
    server_loop = std::make_unique<EventLoop>("server");
    server = must(Server::listen(*server_loop, key.with_tls(server_requires_tls), options));
    if (server_has_rdma) must(server->offer_rdma(server_fabric));
    server->serve([this](Lane) -> EventLoop& { return *server_loop; },
                  std::bind_front(&TransportFixture::handle, this));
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

  RawPeer connect_raw() { return {server->address().port, raw_queues}; }

  // By RDMA, if the server offers that.
  RawPeer connect_authenticated(Lane lane = Lane::write, bool for_heartbeats = false) {
    RawPeer raw = connect_raw();
    const wire::ProofT proof = must(raw.greet(key, lane, for_heartbeats));
    if (proof.rdma && lane >= Lane::read) {
      must(raw.go_on_by_rdma(*fabric, *proof.rdma, {key, raw.transcript(), proof.rdma->ticket}));
    }
    return raw;
  }

  static Frame header_only(FrameHeader header) {
    header.kind = FrameKind::request;
    header.call_id = 1;
    header.header_checksum = crc32c(std::as_bytes(std::span(&header, 1)).first(sizeof header - 4));
    return {Buffer::copy_of({reinterpret_cast<const char*>(&header), sizeof header})};
  }

  bool server_has_rdma = false;
  bool server_requires_tls = false;
  rdma::Fabric server_fabric{test_transport()};
  std::optional<rdma::Fabric> fabric;
  std::unique_ptr<EventLoop> server_loop;
  std::unique_ptr<Server> server;
  EventLoop client_loop{"client"};
  std::unique_ptr<Network> network;
  rdma::Queues raw_queues{client_loop, 8};
  std::mutex mutex;
  std::condition_variable arrived;
  std::deque<Callback<Reply>> held;
  std::vector<std::shared_ptr<const Peer>> peers;  // Of each request ever held.
  size_t most_held = 0;
};

}  // namespace spate::io
