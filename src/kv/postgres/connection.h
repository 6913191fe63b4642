// A connection to PostgreSQL, which sends statements in batches: one round trip for each batch.
// One thread at a time.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "base/units.h"

struct pg_conn;    // NOLINT(readability-identifier-naming)
struct pg_result;  // NOLINT(readability-identifier-naming)

namespace spate::kv::postgres {

struct Server {
  // EINVAL, without quoting it, if the URL is malformed.
  static Result<Server> parse(std::string url);

  std::string url;
  // The URL without its password or other parameters.
  std::string name;
};

// Each is prepared once on a connection, which knows it by the address of its text.
struct Statement {
  const char* sql;
  // In PostgreSQL's binary format: a bytea as it is, and others by the functions below.
  std::vector<std::string> parameters;
};

std::string as_bigint(uint64_t number);
std::string as_bytea_array(std::span<const std::string_view> elements);

// In the binary format too.
class Rows {
 public:
  explicit Rows(pg_result* result) : result_(result) {}

  int size() const;
  std::string_view bytes(int row, int column) const;
  // Of a boolean, or an integer of any width that is not negative. Zero for null.
  uint64_t number(int row, int column) const;

 private:
  struct Clear {
    void operator()(pg_result* result) const;
  };
  std::unique_ptr<pg_result, Clear> result_;
};

class Connection {
 public:
  // The server ends the connection if it stays inside a transaction and silent for `max_idle`.
  // EAGAIN if the server cannot be reached, or will not have it.
  static Result<Connection> open(const Server& server, Duration max_idle);

  // Gives the rows of each statement. After an error the connection is of no more use. The error is
  // EAGAIN if a new connection may do better, or EBUSY if a lock was waited for in vain.
  Result<std::vector<Rows>> run(std::span<const Statement> statements);
  Result<Rows> run(Statement statement);
  // Does not wait for the answer, which the next run() checks.
  Result<> send(std::span<const Statement> statements);

 private:
  struct Finish {
    void operator()(pg_conn* connection) const;
  };

  Connection(pg_conn* connection, std::string name)
      : connection_(connection), name_(std::move(name)) {}

  Result<> queue(const Statement& statement);
  Result<> await_result(TimePoint deadline);
  std::unexpected<Error> broken() const;
  std::unexpected<Error> refused(const pg_result* result) const;

  std::unique_ptr<pg_conn, Finish> connection_;
  std::string name_;
  // A statement's name is its position here.
  std::vector<const char*> prepared_;
  // Whether each result still to come is that of a statement, rather than of its preparation.
  std::vector<bool> awaited_;
  size_t awaited_batches_ = 0;
};

}  // namespace spate::kv::postgres
