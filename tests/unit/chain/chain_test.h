// The fixture of the tests on one chain.
#pragma once

#include "unit/chain/memory_chain.h"

namespace spate::testing {

using Fate = MemoryChain::Fate;
using Message = MemoryChain::Message;
using wire::Method;

inline constexpr size_t head = MemoryChain::head;
inline constexpr size_t middle = MemoryChain::middle;
inline constexpr size_t tail = MemoryChain::tail;

class ChainTest : public ::testing::Test {
 protected:
  explicit ChainTest(chain::DiskOptions options = {.scrub_interval = 0s}) : chain(options) {}

  enum class Leg { request, reply };

  void treat(size_t to, Method method, Leg leg, Fate fate) {
    chain.fate = [=](const Message& message) {
      const bool matches = message.to == to && message.call.method == method &&
                           message.is_reply == (leg == Leg::reply);
      return matches ? fate : Fate::deliver;
    };
  }

  template <class T>
  T finish(const MemoryChain::Future<T>& future) {
    return must(chain.await(future));
  }

  void expect_everywhere(const std::string& bytes, uint32_t index = 0, uint64_t epoch = 1) {
    for (const size_t node : {head, middle, tail}) {
      EXPECT_EQ(finish(chain.read_at(node, index, epoch)), bytes) << "on node " << node;
    }
  }

  void expect_settled(uint32_t index = 0) {
    for (const size_t node : {head, middle, tail}) {
      EXPECT_EQ(chain.versions(node, index).pending, nullptr) << "on node " << node;
      EXPECT_EQ(*chain.versions(node, index).committed, *chain.versions(tail, index).committed);
    }
  }

  size_t count_requests(Method method) const {
    return std::ranges::count(chain.requests, method, [](auto& sent) { return sent.call.method; });
  }

  Message last_request(size_t to, Method method) const {
    return *std::find_if(chain.requests.rbegin(), chain.requests.rend(), [=](const Message& sent) {
      return sent.to == to && sent.call.method == method;
    });
  }

  void cut_all_power() {
    for (const size_t node : {head, middle, tail}) chain.cut_power(node);
  }

  void await_resync(size_t source) {
    const auto is_done = [&] {
      const std::vector<wire::ResyncReport> reports = chain.service(source).status().report.resyncs;
      return reports.size() == 1 && reports[0].done() &&
             reports[0].version() == chain.chain_version;
    };
    for (int step = 0; step < 10'000 && !is_done(); ++step) chain.scheduler.advance(10ms);
    ASSERT_TRUE(is_done());
  }

  // Brings `returning` back at the end of the chain.
  void rejoin(size_t first, size_t second, size_t returning) {
    using enum wire::ReplicaState;
    chain.arrange({{first, serving}, {second, serving}, {returning, syncing}});
    await_resync(second);
    chain.arrange({{first, serving}, {second, serving}, {returning, serving}});
  }

  // The first chunk written to a new store lies at the start of its disk.
  void damage(size_t node, uint32_t offset) {
    chain.machine(node).settle();
    chain.machine(node).disk().flip(offset);
  }

  MemoryChain chain;
};

}  // namespace spate::testing
