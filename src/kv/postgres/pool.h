// The connections that transactions read through. They are made as they are needed, on a thread of
// the pool's own, so that nobody waits for a new one while an old one is free. Thread-safe.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "kv/postgres/connection.h"

namespace spate::kv::postgres {

class Pool {
 public:
  static constexpr size_t max_connections = 12;

  explicit Pool(Server server);
  // Every connection must have been given back.
  ~Pool();

  // EAGAIN if none can be made, or none comes free within a transaction's time.
  Result<Connection> take();
  void give_back(Connection connection);
  // In place of give_back(), for one that has failed.
  void forget_one();

 private:
  void keep_connecting();

  const Server server_;
  std::mutex mutex_;
  std::condition_variable wanted_;
  std::condition_variable supplied_;
  std::vector<Connection> idle_;
  size_t taken_ = 0;
  size_t waiting_ = 0;
  uint64_t failures_ = 0;
  Error last_failure_;
  bool stopping_ = false;
  std::thread connector_;
};

}  // namespace spate::kv::postgres
