#include "kv/postgres/connection.h"

#include <libpq-fe.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/log.h"
#include "base/text.h"
#include "kv/store.h"

namespace spate::kv::postgres {
namespace {

constexpr int binary_format = 1;
constexpr uint32_t bytea_type = 17;

// The tables start empty, and plans made for that would scan them whole. A commit is acknowledged
// only once it is durable, whatever the server's default.
constexpr const char* set_up_session = R"(
  SELECT set_config('idle_in_transaction_session_timeout', $1::bigint::text, false),
         set_config('lock_timeout', '1s', false),
         set_config('statement_timeout', '10s', false),
         set_config('plan_cache_mode', 'force_generic_plan', false),
         set_config('enable_seqscan', 'off', false),
         set_config('enable_bitmapscan', 'off', false),
         set_config('jit', 'off', false),
         CASE current_setting('synchronous_commit')
           WHEN 'off' THEN set_config('synchronous_commit', 'on', false) END)";

template <std::unsigned_integral Number>
void append_big_endian(std::string& bytes, Number number) {
  number = std::byteswap(number);
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

// libpq's messages have a line for each hint.
std::string one_line(std::string_view message) {
  std::string line;
  for (const char c : trim(message)) {
    if (c != '\t') line += c == '\n' ? std::string_view("; ") : std::string_view(&c, 1);
  }
  return line;
}

int errno_for(std::string_view state) {
  if (state == "55P03") return EBUSY;
  if (state == "53100") return ENOSPC;
  if (state == "42501") return EACCES;
  // Connections, the state of a transaction or of a standby, rollbacks, resources, and shutdowns.
  for (const std::string_view passing : {"08", "25", "40", "53", "57"}) {
    if (state.starts_with(passing)) return EAGAIN;
  }
  return state.empty() ? EAGAIN : EIO;
}

}  // namespace

Result<Server> Server::parse(std::string url) {
  // libpq would take part of such a password for a host or a port, and quote it in its errors.
  const std::string_view rest = std::string_view(url).substr(url.find("//") + 2);
  if (const size_t at = rest.rfind('@');
      at != std::string_view::npos && rest.find_first_of("@/?") != at) {
    return fail(
        EINVAL,
        "the store's URL has a stray '@', '/' or '?'; in a password they are %40, %2F and %3F");
  }
  const std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)> options(
      PQconninfoParse(url.c_str(), nullptr), PQconninfoFree);
  if (!options) {
    return fail(EINVAL,
                "the store's URL is not postgresql://USER:PASSWORD@HOST:PORT/DATABASE?NAME=VALUE "
                "with parameters that libpq knows; write a '%' in a password as %25");
  }
  const auto part = [&](std::string_view keyword) {
    const PQconninfoOption* option = options.get();
    while (option->keyword != nullptr && option->keyword != keyword) ++option;
    return std::string_view(option->keyword != nullptr && option->val != nullptr ? option->val
                                                                                 : "");
  };
  std::string name = "postgresql://";
  if (!part("user").empty()) name += fmt::format("{}@", part("user"));
  name += part("host");
  if (!part("port").empty()) name += fmt::format(":{}", part("port"));
  name += fmt::format("/{}", part("dbname"));
  if (name.contains("password="))
    return fail(EINVAL, "the store's URL lacks a '?' before its parameters");
  return Server{std::move(url), std::move(name)};
}

std::string as_bigint(uint64_t number) {
  std::string bytes;
  append_big_endian(bytes, number);
  return bytes;
}

std::string as_bytea_array(std::span<const std::string_view> elements) {
  std::string bytes;
  // One dimension, no nulls, the elements' type, their count, and the first index.
  for (const uint32_t field : {1U, 0U, bytea_type, static_cast<uint32_t>(elements.size()), 1U}) {
    append_big_endian(bytes, field);
  }
  for (const std::string_view element : elements) {
    append_big_endian(bytes, static_cast<uint32_t>(element.size()));
    bytes += element;
  }
  return bytes;
}

void Rows::Clear::operator()(pg_result* result) const { PQclear(result); }

int Rows::size() const { return PQntuples(result_.get()); }

std::string_view Rows::bytes(int row, int column) const {
  return {PQgetvalue(result_.get(), row, column),
          static_cast<size_t>(PQgetlength(result_.get(), row, column))};
}

uint64_t Rows::number(int row, int column) const {
  uint64_t number = 0;
  for (const char byte : bytes(row, column)) number = number << 8 | static_cast<uint8_t>(byte);
  return number;
}

void Connection::Finish::operator()(pg_conn* connection) const { PQfinish(connection); }

Result<Connection> Connection::open(const Server& server, Duration max_idle) {
  // The URL comes last, so that its own parameters override these.
  const std::array<const char*, 5> keywords{"connect_timeout", "target_session_attrs",
                                            "fallback_application_name", "dbname", nullptr};
  const std::array<const char*, 5> values{"2", "read-write", "spate", server.url.c_str(), nullptr};
  Connection opened(PQconnectdbParams(keywords.data(), values.data(), /*expand_dbname=*/1),
                    server.name);
  PGconn* connection = opened.connection_.get();
  if (PQstatus(connection) != CONNECTION_OK || PQsetnonblocking(connection, 1) != 0 ||
      PQenterPipelineMode(connection) != 1) {
    return opened.broken();
  }
  PQsetNoticeProcessor(
      connection, [](void*, const char* text) { log::debug("PostgreSQL: {}", one_line(text)); },
      nullptr);
  SPATE_TRY(opened.run({set_up_session, {as_bigint(max_idle / 1ms)}}));
  return opened;
}

Result<> Connection::queue(const Statement& statement) {
  const auto position = std::ranges::find(prepared_, statement.sql);
  const std::string name = std::to_string(position - prepared_.begin());
  if (position == prepared_.end()) {
    if (PQsendPrepare(connection_.get(), name.c_str(), statement.sql, 0, nullptr) != 1) {
      return broken();
    }
    prepared_.push_back(statement.sql);
    awaited_.push_back(false);
  }
  std::vector<const char*> values;
  std::vector<int> lengths;
  for (const std::string& parameter : statement.parameters) {
    values.push_back(parameter.data());
    lengths.push_back(static_cast<int>(parameter.size()));
  }
  const std::vector<int> formats(values.size(), binary_format);
  if (PQsendQueryPrepared(connection_.get(), name.c_str(), static_cast<int>(values.size()),
                          values.data(), lengths.data(), formats.data(), binary_format) != 1) {
    return broken();
  }
  awaited_.push_back(true);
  return {};
}

Result<> Connection::send(std::span<const Statement> statements) {
  for (const Statement& statement : statements) SPATE_TRY(queue(statement));
  if (PQpipelineSync(connection_.get()) != 1) return broken();
  ++awaited_batches_;
  return {};
}

Result<> Connection::await_result(TimePoint deadline) {
  PGconn* connection = connection_.get();
  while (true) {
    const int unsent = PQflush(connection);
    if (unsent < 0) return broken();
    if (PQisBusy(connection) == 0) return {};
    const Duration left = deadline - std::chrono::steady_clock::now();
    if (left <= 0s) {
      return fail(EAGAIN, "{}: no answer in {:g} s", name_, to_seconds(max_transaction_age));
    }
    pollfd socket{.fd = PQsocket(connection),
                  .events = static_cast<short>(POLLIN | (unsent > 0 ? POLLOUT : 0))};
    // The rest of a long TLS record may be waiting inside OpenSSL, where poll() cannot see it.
    const Duration wait = PQsslInUse(connection) != 0 ? std::min<Duration>(left, 10ms) : left;
    poll(&socket, 1, static_cast<int>(wait / 1ms) + 1);
    if (PQconsumeInput(connection) != 1) return broken();
  }
}

Result<std::vector<Rows>> Connection::run(std::span<const Statement> statements) {
  const size_t first = awaited_.size();
  SPATE_TRY(send(statements));
  const TimePoint deadline = std::chrono::steady_clock::now() + max_transaction_age;
  std::vector<Rows> all_rows;
  for (size_t received = 0; awaited_batches_ > 0;) {
    SPATE_TRY(await_result(deadline));
    PGresult* result = PQgetResult(connection_.get());
    if (result == nullptr) {  // It parts one statement's results from the next.
      if (PQstatus(connection_.get()) != CONNECTION_OK) return broken();
      continue;
    }
    Rows rows(result);
    const ExecStatusType status = PQresultStatus(result);
    if (status == PGRES_PIPELINE_SYNC) {
      --awaited_batches_;
    } else if (status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK) {
      if (awaited_.at(received) && received >= first) all_rows.push_back(std::move(rows));
      ++received;
    } else {
      return refused(result);
    }
  }
  awaited_.clear();
  return all_rows;
}

Result<Rows> Connection::run(Statement statement) {
  return std::move(SPATE_TRY(run({&statement, 1})).front());
}

std::unexpected<Error> Connection::broken() const {
  return fail(EAGAIN, "{}: {}", name_, one_line(PQerrorMessage(connection_.get())));
}

std::unexpected<Error> Connection::refused(const pg_result* result) const {
  const char* state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
  const char* message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
  return fail(errno_for(state != nullptr ? state : ""), "{}: {}", name_,
              one_line(message != nullptr ? message : PQresultErrorMessage(result)));
}

}  // namespace spate::kv::postgres
