#include "kv/postgres/committer.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <map>

#include "base/log.h"
#include "base/thread_pool.h"
#include "kv/postgres/tables.h"

namespace spate::kv::postgres {
namespace {

constexpr size_t max_group_bytes = 4 * mib;
// A process that is stopped or cut off in the middle of its turn holds up all the others this long.
constexpr Duration max_silent_turn = 2s;

// The first number is 'SPAT'. The second tells apart the stores in one database.
constexpr const char* lock_for_turn =
    "SELECT pg_advisory_xact_lock(1397768532, 'spate_commits'::regclass::oid::int)";

// The server's own timeout misses a client that has stopped in the middle of a batch.
constexpr const char* end_stalled_turn = R"(
  SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
  WHERE locktype = 'advisory' AND granted AND classid = 1397768532
    AND objid = 'spate_commits'::regclass AND datname = current_database()
    AND usename = current_user AND wait_event_type = 'Client'
    AND clock_timestamp() - state_change > $1::bigint * interval '1 ms')";

constexpr const char* select_log =
    "SELECT version, written FROM spate_commits WHERE version > $1 ORDER BY version";
constexpr const char* append_to_log = "INSERT INTO spate_commits VALUES ($1, $2)";
constexpr const char* trim_log = "DELETE FROM spate_commits WHERE version < $1";
constexpr const char* delete_range = "DELETE FROM spate_pairs WHERE key >= $1 AND key < $2";
constexpr const char* delete_keys = "DELETE FROM spate_pairs WHERE key = ANY ($1::bytea[])";
constexpr const char* upsert_pairs = R"(
  INSERT INTO spate_pairs SELECT * FROM unnest($1::bytea[], $2::bytea[])
  ON CONFLICT (key) DO UPDATE SET value = excluded.value)";

}  // namespace

// The store as it stands while this process has the lock.
struct Committer::Turn {
  Result<> judge(const Proposal& proposal, const WriteSet& accepted) const {
    const std::vector<KeyRange>& reads = proposal.reads.ranges();
    if (reads.empty()) return {};
    // A version from the future was read from a primary whose last commits a failover has lost.
    if (proposal.read_version > version || version - proposal.read_version > log.size()) {
      return fail(EAGAIN, "the transaction is too old");
    }
    const auto unseen = std::span(log).last(version - proposal.read_version);
    if (std::ranges::any_of(unseen, std::bind_front(&RangeSet::intersects, &proposal.reads)) ||
        std::ranges::any_of(reads, std::bind_front(&WriteSet::touches, &accepted))) {
      return fail(EAGAIN, "the transaction conflicts with another");
    }
    return {};
  }

  uint64_t version = 0;
  // What the last commits wrote, up to `version`. It is only ever trimmed from its start.
  std::vector<RangeSet> log;
  // The stored values that the group's atomic operations apply to.
  std::map<std::string, std::string, std::less<>> counters;
};

Committer::Committer(Server server)
    : server_(std::move(server)),
      thread_(start_thread("store-writer", [this] { keep_committing(); })) {}

Committer::~Committer() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  proposed_.notify_one();
  thread_.join();
}

void Committer::propose(Proposal proposal) {
  const std::lock_guard lock(mutex_);
  queue_.push_back(std::move(proposal));
  proposed_.notify_one();
}

void Committer::keep_committing() {
  while (true) {
    std::vector<Proposal> group;
    {
      std::unique_lock lock(mutex_);
      proposed_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
      for (size_t bytes = 0; !queue_.empty() && bytes < max_group_bytes; queue_.pop_front()) {
        bytes += group.emplace_back(std::move(queue_.front())).size_bytes;
      }
    }
    if (group.empty()) return;
    const Result<std::vector<Result<>>> outcomes = commit(group);
    // Closing it ends whatever transaction it was in, and frees the lock.
    if (!outcomes) connection_.reset();
    for (size_t i = 0; i < group.size(); ++i) {
      group[i].done(outcomes ? (*outcomes)[i] : fail(outcomes.error()));
    }
  }
}

Result<std::vector<Result<>>> Committer::commit(std::vector<Proposal>& group) {
  const Result<Turn> turn = take_turn(group);
  if (!turn && turn.error().code == EBUSY) {
    const Statement rescue{end_stalled_turn, {as_bigint(max_silent_turn / 1ms)}};
    if (const auto ended = run({&rescue, 1}); ended && ended->front().size() > 0) {
      log::warning("cut off a meta server that had stalled in the middle of a commit");
    }
    return fail(EAGAIN, "{}", turn.error().message);
  }
  if (!turn) return fail(turn.error());

  std::vector<Result<>> outcomes;
  WriteSet accepted;
  for (Proposal& proposal : group) {
    if (outcomes.emplace_back(turn->judge(proposal, accepted))) {
      accepted.append(std::move(proposal.writes));
    }
  }
  const Result<std::vector<Rows>> written = run(statements_for(accepted, *turn));
  if (written) return outcomes;
  Error error = written.error();
  if (error.code == EAGAIN || error.code == EBUSY) error.code = EINPROGRESS;
  return fail(std::move(error));
}

Result<Committer::Turn> Committer::take_turn(const std::vector<Proposal>& group) {
  uint64_t oldest = INT64_MAX;
  std::vector<std::string_view> counters;
  for (const Proposal& proposal : group) {
    if (!proposal.reads.ranges().empty()) oldest = std::min(oldest, proposal.read_version);
    for (const auto& [key, write] : proposal.writes.writes()) {
      if (write.needs_stored_value()) counters.emplace_back(key);
    }
  }
  // Each statement after the lock sees all that was committed before it.
  const std::vector<Rows> answers =
      SPATE_TRY(run(std::array{begin_writing(), Statement{lock_for_turn}, select_version(),
                               Statement{select_log, {as_bigint(oldest)}}, select_keys(counters)}));
  Turn turn{.version = answers[2].number(0, 0)};
  for (int row = 0; row < answers[3].size(); ++row) {
    turn.log.push_back(SPATE_TRY(RangeSet::decode(answers[3].bytes(row, 1))));
  }
  for (auto& [key, value] : to_pairs(answers[4])) {
    turn.counters.emplace(std::move(key), std::move(value));
  }
  return turn;
}

std::vector<Statement> Committer::statements_for(const WriteSet& writes, const Turn& turn) {
  std::vector<Statement> statements;
  for (const auto& [begin, end] : writes.cleared())
    statements.push_back({delete_range, {begin, end}});

  std::vector<std::string_view> deleted;
  std::vector<std::string_view> keys;
  std::vector<std::string> values;
  for (const auto& [key, write] : writes.writes()) {
    const auto stored = turn.counters.find(key);
    std::optional<std::string> value = write.applied_to(
        stored != turn.counters.end() ? std::optional(stored->second) : std::nullopt);
    (value ? keys : deleted).emplace_back(key);
    if (value) values.push_back(*std::move(value));
  }
  if (!deleted.empty()) statements.push_back({delete_keys, {as_bytea_array(deleted)}});
  if (!keys.empty()) {
    const std::vector<std::string_view> views(values.begin(), values.end());
    statements.push_back({upsert_pairs, {as_bytea_array(keys), as_bytea_array(views)}});
  }
  if (!writes.empty()) {
    statements.push_back(
        {append_to_log, {as_bigint(turn.version + 1), RangeSet::written_by(writes).encode()}});
  }

  if (const TimePoint now = std::chrono::steady_clock::now();
      now - marked_at_ > max_transaction_age + 1s) {
    statements.push_back({trim_log, {as_bigint(std::min(marked_version_, turn.version))}});
    marked_version_ = turn.version;
    marked_at_ = now;
  }
  statements.push_back(commit_transaction());
  return statements;
}

Result<std::vector<Rows>> Committer::run(std::span<const Statement> statements) {
  if (!connection_) connection_ = SPATE_TRY(Connection::open(server_, max_silent_turn));
  Result<std::vector<Rows>> answers = connection_->run(statements);
  if (!answers) connection_.reset();
  return answers;
}

}  // namespace spate::kv::postgres
