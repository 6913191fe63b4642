#include "kv/postgres/tables.h"

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/log.h"

namespace spate::kv::postgres {
namespace {

constexpr uint64_t tables_format = 1;

// Room is left in each page so that a counter is rewritten in place, without touching the index.
// Records are not worth compressing, and queues need their dead rows removed early.
constexpr std::array create_tables{
    R"(CREATE TABLE spate_pairs (key bytea PRIMARY KEY, value bytea NOT NULL)
       WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.02))",
    "ALTER TABLE spate_pairs ALTER value SET STORAGE EXTERNAL",
    "CREATE TABLE spate_commits (version bigint PRIMARY KEY, written bytea NOT NULL)",
    "ALTER TABLE spate_commits ALTER written SET STORAGE EXTERNAL",
    "INSERT INTO spate_commits VALUES (0, '')",
    "CREATE TABLE spate_format (version bigint NOT NULL)"};

}  // namespace

Result<> prepare_tables(Connection& connection) {
  // Meta servers that start together take turns. The number is 'SPAT'.
  const std::vector<Rows> found = SPATE_TRY(connection.run(
      std::array{begin_writing(), Statement{"SET LOCAL lock_timeout = 0"},
                 Statement{"SELECT pg_advisory_xact_lock(1397768532, 0)"},
                 Statement{R"(SELECT EXISTS (SELECT FROM pg_tables WHERE tablename = 'spate_format'
                                  AND schemaname = ANY (current_schemas(false))),
                          current_setting('fsync')::boolean)"}}));
  if (found.back().number(0, 1) == 0) {
    log::warning("PostgreSQL has fsync off, so a power cut can destroy the metadata");
  }

  std::vector<Statement> statements;
  if (found.back().number(0, 0) == 0) {
    for (const char* sql : create_tables) statements.push_back({sql});
    statements.push_back({"INSERT INTO spate_format VALUES ($1)", {as_bigint(tables_format)}});
  }
  statements.push_back(commit_transaction());
  statements.push_back({"SELECT max(version) FROM spate_format"});
  const uint64_t format = SPATE_TRY(connection.run(statements)).back().number(0, 0);
  if (format <= tables_format) return {};
  return fail(EPROTONOSUPPORT,
              "the store's tables are in format {}, but this spate reads up to {}; upgrade it",
              format, tables_format);
}

Statement begin_snapshot() { return {"BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY"}; }
Statement begin_writing() { return {"BEGIN ISOLATION LEVEL READ COMMITTED"}; }
Statement commit_transaction() { return {"COMMIT"}; }
Statement select_version() { return {"SELECT max(version) FROM spate_commits"}; }

Statement select_keys(std::span<const std::string_view> keys) {
  return {"SELECT key, value FROM spate_pairs WHERE key = ANY ($1::bytea[])",
          {as_bytea_array(keys)}};
}

Statement select_range(const KeyRange& range, size_t limit) {
  return {"SELECT key, value FROM spate_pairs WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3",
          {range.begin, range.end, as_bigint(std::min<uint64_t>(limit, INT64_MAX))}};
}

std::vector<KeyValue> to_pairs(const Rows& rows) {
  std::vector<KeyValue> pairs;
  pairs.reserve(rows.size());
  for (int row = 0; row < rows.size(); ++row) {
    pairs.push_back({std::string(rows.bytes(row, 0)), std::string(rows.bytes(row, 1))});
  }
  return pairs;
}

}  // namespace spate::kv::postgres
