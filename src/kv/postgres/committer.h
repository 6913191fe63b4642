// Decides which of this process's transactions may commit, and writes them in groups.
//
// The groups of all processes take turns under one lock in the database, and each logs the ranges
// that it wrote. A transaction commits if nothing logged since its snapshot touches what it read.
// PostgreSQL's own SERIALIZABLE would not do: every create adds to the same counters, and it would
// take each of those additions for a conflict. Thread-safe.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "kv/postgres/connection.h"
#include "kv/postgres/range_set.h"

namespace spate::kv::postgres {

class Committer {
 public:
  struct Proposal {
    // Of no account if there are no reads.
    uint64_t read_version;
    RangeSet reads;
    WriteSet writes;
    size_t size_bytes;
    // Runs on the committer's thread.
    Callback<> done;
  };

  explicit Committer(Server server);
  // Finishes what has been proposed.
  ~Committer();

  void propose(Proposal proposal);

 private:
  struct Turn;

  void keep_committing();
  // Gives the outcome of each.
  Result<std::vector<Result<>>> commit(std::vector<Proposal>& group);
  Result<Turn> take_turn(const std::vector<Proposal>& group);
  std::vector<Statement> statements_for(const WriteSet& writes, const Turn& turn);
  Result<std::vector<Rows>> run(std::span<const Statement> statements);

  const Server server_;
  std::mutex mutex_;
  std::condition_variable proposed_;
  std::deque<Proposal> queue_;
  bool stopping_ = false;

  // These belong to the thread.
  std::optional<Connection> connection_;
  // The log is trimmed up to a version that was the last one a transaction's lifetime ago.
  uint64_t marked_version_ = 0;
  TimePoint marked_at_;
  std::thread thread_;
};

}  // namespace spate::kv::postgres
