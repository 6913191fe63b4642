#include "kv/postgres/pool.h"

#include <cerrno>

#include "base/thread_pool.h"
#include "kv/store.h"

namespace spate::kv::postgres {
namespace {

constexpr Duration reconnect_pause = 100ms;

}  // namespace

Pool::Pool(Server server)
    : server_(std::move(server)),
      connector_(start_thread("store-connector", [this] { keep_connecting(); })) {}

Pool::~Pool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wanted_.notify_one();
  connector_.join();
}

Result<Connection> Pool::take() {
  std::unique_lock lock(mutex_);
  if (idle_.empty()) {
    // A server that has no room for another connection still serves those that it has.
    const auto is_hopeless = [this, before = failures_] {
      return failures_ > before && taken_ == 0;
    };
    ++waiting_;
    wanted_.notify_one();
    supplied_.wait_for(lock, max_transaction_age, [&] { return !idle_.empty() || is_hopeless(); });
    --waiting_;
    if (idle_.empty() && is_hopeless()) return fail(last_failure_);
    if (idle_.empty()) return fail(EAGAIN, "{}: no connection has come free", server_.name);
  }
  Connection connection = std::move(idle_.back());
  idle_.pop_back();
  ++taken_;
  return connection;
}

void Pool::give_back(Connection connection) {
  const std::lock_guard lock(mutex_);
  --taken_;
  idle_.push_back(std::move(connection));
  supplied_.notify_one();
}

// The others have most likely failed too, and each might take seconds to find that out.
void Pool::forget_one() {
  const std::lock_guard lock(mutex_);
  --taken_;
  idle_.clear();
  wanted_.notify_one();
}

void Pool::keep_connecting() {
  const auto is_needed = [this] {
    return stopping_ || (waiting_ > idle_.size() && idle_.size() + taken_ < max_connections);
  };
  std::unique_lock lock(mutex_);
  while (true) {
    wanted_.wait(lock, is_needed);
    if (stopping_) return;
    lock.unlock();
    Result<Connection> connection = Connection::open(server_, 2 * max_transaction_age);
    lock.lock();
    if (connection) {
      idle_.push_back(*std::move(connection));
      supplied_.notify_one();
    } else {
      ++failures_;
      last_failure_ = std::move(connection).error();
      supplied_.notify_all();
      wanted_.wait_for(lock, reconnect_pause, [this] { return stopping_; });
    }
  }
}

}  // namespace spate::kv::postgres
