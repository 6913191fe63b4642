// A manager on a real store, with the test's own clock and storage nodes.
#pragma once

#include <gmock/gmock.h>

#include "cluster/manager.h"
#include "kv/rocksdb/embedded_store.h"
#include "support/manual_scheduler.h"
#include "support/results.h"
#include "support/scratch_folder.h"

namespace spate::cluster {

using testing::fails_with;
using testing::must;

struct BreakableStore final : kv::Store {
  Result<std::unique_ptr<kv::Transaction>> begin() override {
    if (broken) return fail(ENOSPC, "the store is full");
    return inner->begin();
  }

  testing::ScratchFolder folder;
  std::unique_ptr<kv::Store> inner = must(kv::open_embedded_store(folder / "store"));
  bool broken = false;
};

inline void add_disk(wire::HeartbeatRequestT& node, uint64_t id) {
  wire::DiskReportT& disk = *node.disks.emplace_back(std::make_unique<wire::DiskReportT>());
  disk.id = DiskId{id};
  disk.path = fmt::format("/disk{}", id);
  disk.capacity_bytes = 900;
  disk.used_bytes = 30;
}

inline wire::HeartbeatRequestT make_node(uint32_t number) {
  wire::HeartbeatRequestT node;
  node.address = fmt::format("127.0.0.1:{}", 9000 + number);
  node.pid = number;
  add_disk(node, number);
  return node;
}

class ManagerTest : public ::testing::Test {
 protected:
  Result<> start(uint32_t replicas = 0, uint32_t expected_nodes = 0, uint32_t min_replicas = 0) {
    scheduler.drop_tasks();
    manager = SPATE_TRY(Manager::start(scheduler, store,
                                       {.replicas = replicas,
                                        .min_replicas = min_replicas,
                                        .membership = {.expected_nodes = expected_nodes,
                                                       .address = address,
                                                       .pid = 7,
                                                       .has_shared_store = has_shared_store},
                                        .counters = [] { return std::vector<wire::CounterT>(); },
                                        .is_in_office = [this] { return is_in_office; }}));
    return {};
  }

  Result<io::Reply> send(wire::Method method, Buffer message) {
    std::optional<Result<io::Reply>> reply;
    manager->handle({.method = method, .message = std::move(message)},
                    [&](Result<io::Reply> result) { reply = std::move(result); });
    scheduler.advance();
    return reply.value();
  }

  template <class Request>
  Result<wire::ReplyTo<Request>> call(const Request& request) {
    const io::Reply reply =
        SPATE_TRY(send(wire::Procedure<Request>::method, wire::encode(request)));
    return wire::decode<wire::ReplyTo<Request>>(reply.message.span());
  }

  Result<NodeId> beat(wire::HeartbeatRequestT& node) {
    const wire::HeartbeatReplyT reply = SPATE_TRY(call(node));
    if (reply.routing) node.known = reply.routing->version;
    return reply.node;
  }

  // Lets time pass while each of `nodes` sends its heartbeats.
  void run(Duration duration) {
    for (; duration > 0s; duration -= wire::heartbeat_interval) {
      for (auto& node : nodes) must(beat(node));
      scheduler.advance(wire::heartbeat_interval);
    }
  }

  NodeId join() {
    nodes.push_back(make_node(static_cast<uint32_t>(nodes.size()) + 1));
    return must(beat(nodes.back()));
  }

  void start_healthy() {
    must(start(0, 3));
    while (nodes.size() < 3) join();
    run(1s);
    ASSERT_TRUE(status().healthy);
  }

  wire::StatusReplyT status() { return must(call(wire::StatusRequestT{})); }
  size_t chains() const { return manager->routing()->message().chains.size(); }
  RoutingVersion version() const { return manager->routing()->version(); }

  std::string address = "127.0.0.1:7";
  bool has_shared_store = false;
  bool is_in_office = true;
  testing::ManualScheduler scheduler;
  BreakableStore store;
  std::unique_ptr<Manager> manager;
  std::vector<wire::HeartbeatRequestT> nodes;
};

}  // namespace spate::cluster
