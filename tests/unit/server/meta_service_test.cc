// The meta service with more requests than it has threads for.
#include "server/meta_service.h"

#include <pthread.h>

#include <array>
#include <condition_variable>
#include <future>

#include "kv/rocksdb/embedded_store.h"
#include "support/results.h"
#include "support/scratch_folder.h"
#include "wire/meta.h"

namespace spate::server {
namespace {

// A store that is never prompt, and where the workers of file requests need a pass to begin.
class TurnstileStore final : public kv::Store {
 public:
  explicit TurnstileStore(const std::string& folder)
      : real_(testing::must(kv::open_embedded_store(folder))) {}

  Result<std::unique_ptr<kv::Transaction>> begin() override {
    std::array<char, 16> thread{};
    pthread_getname_np(pthread_self(), thread.data(), thread.size());
    if (std::string_view(thread.data()) == "meta-worker") {
      std::unique_lock lock(mutex_);
      const size_t ticket = ++arrivals_;
      moved_.notify_all();
      moved_.wait(lock, [&] { return ticket <= passes_; });
    }
    return real_->begin();
  }

  void let_through(size_t count) {
    const std::lock_guard lock(mutex_);
    passes_ += count;
    moved_.notify_all();
  }

  bool holds_every_worker_soon() {
    std::unique_lock lock(mutex_);
    return moved_.wait_for(lock, 60s,
                           [&] { return arrivals_ == passes_ + MetaService::worker_threads; });
  }

  size_t arrivals() {
    const std::lock_guard lock(mutex_);
    return arrivals_;
  }

 private:
  std::unique_ptr<kv::Store> real_;
  std::mutex mutex_;
  std::condition_variable moved_;
  size_t arrivals_ = 0;
  size_t passes_ = 0;
};

class BusyMetaService : public ::testing::Test {
 protected:
  static constexpr size_t backlog = 1000;

  BusyMetaService() {
    for (size_t i = 0; i < backlog; ++i) greedy_calls.push_back(stat_root(greedy));
  }
  void TearDown() override { store.let_through(2 * backlog); }

  template <class Message>
  std::future<Result<io::Reply>> call(const Message& message, std::shared_ptr<io::Peer> peer) {
    std::promise<Result<io::Reply>> promise;
    auto future = promise.get_future();
    service->handle({.method = wire::Procedure<Message>::method,
                     .message = wire::encode(message),
                     .peer = std::move(peer)},
                    [promise = std::move(promise)](Result<io::Reply> reply) mutable {
                      promise.set_value(std::move(reply));
                    });
    return future;
  }

  std::future<Result<io::Reply>> stat_root(std::shared_ptr<io::Peer> peer) {
    wire::StatRequestT request;
    request.caller = std::make_unique<wire::CallerT>();
    request.at = InodeId::root;
    return call(request, std::move(peer));
  }

  testing::ScratchFolder folder;
  TurnstileStore store{folder.path()};
  std::unique_ptr<MetaService> service = testing::must(
      MetaService::start(store, io::ClusterKey("the key of the test cluster"),
                         [routing = std::make_shared<cluster::Routing>()] { return routing; }));
  std::shared_ptr<io::Peer> greedy = std::make_shared<io::Peer>();
  std::vector<std::future<Result<io::Reply>>> greedy_calls;
};

TEST_F(BusyMetaService, AQuietClientDoesNotWaitForTheBacklogOfAGreedyOne) {
  ASSERT_TRUE(store.holds_every_worker_soon());
  auto quiet = stat_root(std::make_shared<io::Peer>());
  // Ahead of it are the requests under way, and one turn of the greedy client. They pass singly, so
  // that none can overtake a worker that the scheduler has paused.
  for (size_t i = 0; i < MetaService::worker_threads + 2; ++i) {
    store.let_through(1);
    ASSERT_TRUE(store.holds_every_worker_soon());
  }
  ASSERT_EQ(quiet.wait_for(60s), std::future_status::ready);
  testing::must(quiet.get());
}

TEST_F(BusyMetaService, StillRenewsLeases) {
  auto renewal = call(wire::LeaseRequestT{.client = ClientId{1}, .renewal = 1}, greedy);
  ASSERT_EQ(renewal.wait_for(60s), std::future_status::ready);
  testing::must(renewal.get());
}

TEST_F(BusyMetaService, SpendsNothingOnTheBacklogOfAClientThatHasGone) {
  greedy->is_gone = true;
  store.let_through(backlog);
  size_t served = 0;
  for (auto& reply : greedy_calls) served += reply.get().has_value() ? 1 : 0;
  EXPECT_LT(served, backlog / 10);
  EXPECT_EQ(store.arrivals(), served);
}

}  // namespace
}  // namespace spate::server
