#include "kv/postgres/postgres_store.h"

#include <array>

#include "kv/buffered_transaction.h"
#include "kv/postgres/committer.h"
#include "kv/postgres/snapshots.h"
#include "kv/postgres/tables.h"

namespace spate::kv {
namespace postgres {
namespace {

class PostgresTransaction final : public BufferedTransaction {
 public:
  PostgresTransaction(Snapshots& snapshots, Committer& committer)
      : snapshots_(snapshots), committer_(committer) {}

  bool is_remote() const override { return true; }
  void prefetch(std::string_view key) override { snapshot().want(key); }

 private:
  Snapshot& snapshot() {
    if (!snapshot_) snapshot_ = snapshots_.join();
    return *snapshot_;
  }

  Result<Value> read_stored(std::string_view key) override { return snapshot().get(key); }

  Result<std::vector<KeyValue>> read_stored(const KeyRange& range, size_t limit) override {
    return snapshot().get_range(range, limit);
  }

  void propose(Commit commit, Callback<> done) override {
    const uint64_t read_version = commit.reads.empty() ? 0 : snapshot_->version();
    snapshot_.reset();  // Its connection need not wait for the commit.
    committer_.propose({read_version, RangeSet(std::move(commit.reads)), std::move(commit.writes),
                        commit.size_bytes, std::move(done)});
  }

  Snapshots& snapshots_;
  Committer& committer_;
  std::shared_ptr<Snapshot> snapshot_;
};

class PostgresStore final : public Engine {
 public:
  explicit PostgresStore(Server server) : server_(std::move(server)) {}

  std::string name() const override { return server_.name; }
  bool is_shared() const override { return true; }

  Result<std::unique_ptr<Transaction>> begin() override {
    return std::make_unique<PostgresTransaction>(snapshots_, committer_);
  }

  Result<std::unique_ptr<Copy>> begin_copy() override {
    auto connection =
        std::make_shared<Connection>(SPATE_TRY(Connection::open(server_, 2 * Copy::max_pause)));
    SPATE_TRY(connection->run(std::array{begin_snapshot(), select_version()}));
    return copy_snapshot(
        [connection](const KeyRange& range, size_t limit) -> Result<std::vector<KeyValue>> {
          return to_pairs(SPATE_TRY(connection->run(select_range(range, limit))));
        });
  }

 private:
  const Server server_;
  Snapshots snapshots_{server_};
  Committer committer_{server_};
};

}  // namespace
}  // namespace postgres

Result<std::unique_ptr<Engine>> open_postgres_store(const std::string& url) {
  postgres::Server server = SPATE_TRY(postgres::Server::parse(url));
  postgres::Connection connection =
      SPATE_TRY(postgres::Connection::open(server, max_transaction_age));
  SPATE_TRY(postgres::prepare_tables(connection));
  return std::make_unique<postgres::PostgresStore>(std::move(server));
}

}  // namespace spate::kv
