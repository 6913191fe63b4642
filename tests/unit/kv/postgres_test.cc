// What is peculiar to the PostgreSQL engine.
#include <array>
#include <thread>

#include "kv/postgres/tables.h"
#include "unit/kv/engine_test.h"

namespace spate::kv {
namespace {

class Postgres : public EngineTest {
 protected:
  uint64_t number_from(const char* sql) { return must(scratch->connect().run({sql})).number(0, 0); }
};
INSTANTIATE_TEST_SUITE_P(Engines, Postgres, ::testing::Values("postgresql"), EngineTest::name_of);

TEST_P(Postgres, AWriterThatStallsInItsTurnIsCutOff) {
  // Its own timeout is an hour, so only the next writer can end it.
  postgres::Connection stalled = scratch->connect();
  must(stalled.run(std::array{
      postgres::begin_writing(),
      postgres::Statement{
          "SELECT pg_advisory_xact_lock(1397768532, 'spate_commits'::regclass::oid::int)"}}));
  put("a", "1");
  EXPECT_FALSE(stalled.run(postgres::commit_transaction()));
}

TEST_P(Postgres, LostConnectionsAreReplaced) {
  put("a", "1");
  const auto reader = begin();
  must(reader->get("a", Read::serializable));
  EXPECT_GE(number_from("SELECT count(pg_terminate_backend(pid, 10000)) FROM pg_stat_activity "
                        "WHERE application_name = 'spate' AND pid <> pg_backend_pid()"),
            2);
  EXPECT_TRUE(fails_with(reader->get("b", Read::serializable), EAGAIN));
  put("a", "2");
  EXPECT_EQ(get("a"), "2");
}

TEST_P(Postgres, ATransactionOlderThanTheLogDoesNotCommit) {
  const auto reader = begin();
  must(reader->get("a", Read::serializable));
  reader->set("b", "1");
  put("a", "1");
  put("unrelated", "1");
  number_from("WITH gone AS (DELETE FROM spate_commits WHERE version < 2) SELECT 0");
  EXPECT_TRUE(fails_with(reader->commit(), EAGAIN, "too old"));
}

TEST_P(Postgres, TheLogIsTrimmed) {
  const TimePoint deadline = std::chrono::steady_clock::now() + 60s;
  while (number_from("SELECT min(version) FROM spate_commits") == 0) {
    ASSERT_LT(std::chrono::steady_clock::now(), deadline);
    put("a", "1");
    std::this_thread::sleep_for(250ms);
  }
}

TEST_P(Postgres, CommitsAreDurableWhateverTheServersDefault) {
  const auto server =
      must(postgres::Server::parse(scratch->url() + "%20-csynchronous_commit%3Doff"));
  const postgres::Rows rows =
      must(must(postgres::Connection::open(server, 1s)).run({"SHOW synchronous_commit"}));
  EXPECT_EQ(rows.bytes(0, 0), "on");
}

TEST_P(Postgres, TablesOfANewerFormatAreRefused) {
  number_from("UPDATE spate_format SET version = 2 RETURNING version");
  EXPECT_TRUE(fails_with(scratch->try_open(), EPROTONOSUPPORT, "format 2"));
}

}  // namespace
}  // namespace spate::kv
