// Several meta servers on one store, and a store that is across a network.
#include <fcntl.h>

#include <deque>
#include <latch>

#include "meta/scout.h"
#include "unit/meta/fixture.h"

namespace spate::meta {
namespace {

class SharedStoreTest : public MetaTest {
 protected:
  SharedStoreTest() {
    while (servers.size() < 3) servers.emplace_back(store, clock, truncator, get_routing);
  }

  // Each of many clients, spread over the servers, does `work` several times.
  static constexpr uint64_t clients = 24;
  static constexpr uint64_t rounds = 10;
  void crowd(const std::function<void(FileSystem&, uint64_t turn)>& work) {
    std::latch start(clients);
    std::vector<std::jthread> threads(clients);
    for (uint64_t number = 0; number < clients; ++number) {
      threads[number] = std::jthread([&, number] {
        start.arrive_and_wait();
        for (uint64_t round = 0; round < rounds; ++round) {
          work(servers[number % servers.size()], round * clients + number + 1);
        }
      });
    }
  }

  std::deque<FileSystem> servers;
};

TEST_F(SharedStoreTest, ARequestRetriedOnAnotherServerAppliesOnce) {
  const wire::OpenRequestT create = open_request("file", O_CREAT | O_EXCL | O_WRONLY);
  const InodeId id = must(servers[0].serve(create)).inode->id;
  EXPECT_EQ(must(servers[1].serve(create)).inode->id, id);

  auto move = request_for<wire::RenameRequestT>("file");
  move.new_at = InodeId::root;
  move.new_path = "moved";
  must(servers[1].serve(move));
  const InodeId successor = must(this->create("file")).id;
  must(servers[2].serve(move));
  EXPECT_EQ(must(stat("moved")).id, id);
  EXPECT_EQ(must(stat("file")).id, successor);
}

TEST_F(SharedStoreTest, ADirectorysTimeMovesEvenByAServerWhoseClockIsBehind) {
  if (!must(store.begin())->is_remote()) GTEST_SKIP() << "the embedded store has one server";
  const testing::ManualScheduler slow_clock;
  FileSystem slow(store, slow_clock, truncator, get_routing);
  clock.advance(1min);
  must(mkdir("first"));
  const int64_t before_ns = must(stat("/")).mtime_ns;
  must(slow.serve(mkdir_request("second")));
  EXPECT_GT(must(stat("/")).mtime_ns, before_ns);
}

TEST_F(SharedStoreTest, CreatesInOneDirectoryNeverConflict) {
  // Each server first takes its batch of inode ids, and the client its lease.
  for (FileSystem& server : servers) must(server.serve(mkdir_request(std::to_string(sequence))));
  const uint64_t retries_before = store.retries();
  crowd([&](FileSystem& server, uint64_t turn) {
    EXPECT_TRUE(server.serve(open_request(fmt::format("f{}", turn), O_CREAT | O_EXCL | O_WRONLY)));
  });
  EXPECT_EQ(store.retries(), retries_before);
  EXPECT_EQ(must(list(InodeId::root)).entries.size(), clients * rounds + servers.size());
}

TEST_F(SharedStoreTest, ExtendingOneFileTakesFewerCommitsThanRequests) {
  const Inode file = must(create("file"));
  store.writing_commits = 0;
  crowd([&](FileSystem& server, uint64_t turn) {
    const auto reply = server.serve(publishing(file, turn * 100));
    ASSERT_TRUE(reply);
    EXPECT_GE(reply->inode->length, turn * 100);
  });
  // Attempts count too. Uncombined, they would be many times the requests.
  EXPECT_LT(store.writing_commits, clients * rounds);
  EXPECT_EQ(must(stat("file")).length, clients * rounds * 100);
  EXPECT_EQ(usage("/").bytes, clients * rounds * 100);
}

TEST_F(SharedStoreTest, ARefusedPublishSpoilsNoOtherThatItWasCombinedWith) {
  const Inode file = must(create("file"));
  crowd([&](FileSystem& server, uint64_t turn) {
    const bool is_sound = turn % 2 == 0;
    const auto reply = server.serve(publishing(file, is_sound ? turn : UINT64_MAX));
    EXPECT_TRUE(is_sound ? reply.has_value() : reply.error().code == EFBIG);
  });
  EXPECT_EQ(must(stat("file")).length, clients * rounds);
}

// Each key's value is the next key. A read that has not been answered yet costs a round trip, which
// answers all that have been announced.
class RemoteChain final : public kv::Transaction {
 public:
  Result<std::optional<std::string>> get(std::string_view key, kv::Read) override {
    prefetch(key);
    if (!answered_.contains(std::string(key))) {
      answered_.merge(announced_);
      ++round_trips;
    }
    return std::string(key) + ">";
  }
  bool is_remote() const override { return true; }
  void prefetch(std::string_view key) override { announced_.emplace(key); }

  Result<std::vector<kv::KeyValue>> get_range(const kv::KeyRange&, size_t, kv::Read) override {
    return {};
  }
  void set(std::string_view, std::string_view) override { ++writes; }
  void clear(std::string_view) override { ++writes; }
  void clear_range(const kv::KeyRange&) override { ++writes; }
  void add(std::string_view, int64_t) override { ++writes; }
  void max(std::string_view, uint64_t) override { ++writes; }
  Result<> commit() override { return {}; }

  int round_trips = 0;
  int writes = 0;

 private:
  std::set<std::string> announced_;
  std::set<std::string> answered_;
};

TEST(Scout, ManyChainsOfReadsTakeTheRoundTripsOfOne) {
  const auto follow = [](kv::Transaction& transaction, size_t number) {
    Result<std::optional<std::string>> key = std::to_string(number);
    for (int step = 0; step < 3 && key; ++step) {
      key = transaction.get(key->value_or(""), kv::Read::snapshot);
    }
    transaction.set("done", "");
  };
  RemoteChain transaction;
  scout(transaction, 100, follow);
  EXPECT_EQ(transaction.writes, 0);
  for (size_t number = 0; number < 100; ++number) follow(transaction, number);
  EXPECT_EQ(transaction.round_trips, 3);
}

}  // namespace
}  // namespace spate::meta
