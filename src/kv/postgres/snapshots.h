// The moments of the store that transactions read from. Those that start while one snapshot is
// being taken share the next: its connection, the round trips for their keys, and the answers. So
// the busier a meta server is, the less each of its requests costs the database. Thread-safe.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>

#include "kv/postgres/pool.h"
#include "kv/store.h"

namespace spate::kv::postgres {

class Snapshots;

class Snapshot {
 public:
  explicit Snapshot(Snapshots& source) : source_(source) {}
  ~Snapshot();

  // The key goes with the next round trip.
  void want(std::string_view key);
  Result<std::optional<std::string>> get(std::string_view key);
  Result<std::vector<KeyValue>> get_range(const KeyRange& range, size_t limit);
  // That of the last commit that it shows. Requires that a read has succeeded.
  uint64_t version() const { return version_; }

 private:
  // Reads all wanted keys, and runs `extra` if it is given. Requires that nobody else is doing so.
  Result<std::optional<Rows>> exchange(std::unique_lock<std::mutex>& lock,
                                       std::optional<Statement> extra);
  Result<std::vector<Rows>> take_wanted_and_run(std::optional<Statement> extra,
                                                std::vector<std::string>& keys);

  Snapshots& source_;
  std::mutex mutex_;
  std::condition_variable answered_;
  bool is_exchanging_ = false;
  std::optional<Error> failure_;
  std::set<std::string, std::less<>> wanted_;
  std::map<std::string, std::optional<std::string>, std::less<>> known_;
  // These belong to whoever is exchanging.
  std::optional<Connection> connection_;
  uint64_t version_ = 0;
};

class Snapshots {
 public:
  explicit Snapshots(Server server) : pool_(std::move(server)) {}

  // One that has yet to be taken, and so will show every commit made before this call.
  std::shared_ptr<Snapshot> join();

 private:
  friend class Snapshot;

  Result<Connection> admit_no_more(const Snapshot& snapshot);

  Pool pool_;
  // Held while a snapshot is being taken.
  std::mutex taking_;
  std::mutex mutex_;
  std::weak_ptr<Snapshot> gathering_;
};

}  // namespace spate::kv::postgres
