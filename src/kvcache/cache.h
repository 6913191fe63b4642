// A client's handle to a named KV cache. Its calls block, go straight to the storage nodes, and
// fail only for bad arguments unless they say otherwise. If the cache is dropped they miss, until
// another has its name. Thread-safe.
#pragma once

#include <optional>

#include "client/client.h"
#include "kvcache/exchange.h"
#include "kvcache/tally.h"

namespace spate::client {
class Session;
}

namespace spate::kvcache {

inline constexpr Duration default_timeout = 2s;
inline constexpr Duration min_timeout = 100ms;
inline constexpr Duration max_timeout = 10min;

// Each setting that is given also changes that of an existing cache, but for `replicas`.
struct Settings {
  bool create = false;
  uint64_t capacity_bytes = 0;
  std::optional<Duration> ttl;  // Zero means for good.
  uint32_t replicas = 0;
};

struct Stats {
  wire::CacheT settings;
  // Since each disk's node started.
  Tally tally;
  uint32_t disks = 0;
  // Why some disks are not in the tally, one sentence each.
  std::vector<std::string> problems;
};

using Keys = std::span<const std::string_view>;

class Cache {
 public:
  // Makes the cache or changes it. ENOENT if there is none, and none is to be made.
  static Result<> provide(client::Client& client, const std::string& name,
                          const Settings& settings);
  // A handle, whether or not there is such a cache yet. `client` must outlive it, and `timeout` is
  // how long it waits for a silent node.
  static Result<std::unique_ptr<Cache>> attach(client::Client& client, std::string name,
                                               Duration timeout = default_timeout);
  static Result<std::vector<wire::CacheT>> list(client::Client& client);
  static Result<> drop(client::Client& client, const std::string& name);
  ~Cache();

  // A put that fails may take effect all the same, even later.
  Result<std::vector<Result<>>> put(Keys keys, std::span<const Buffer> values,
                                    const Abandoned* abandoned = nullptr);
  // Gives each value's length, or zero for a miss. One that is longer than its buffer was not read.
  // The rest of a buffer, and all of it after a miss, may have been overwritten.
  Result<std::vector<uint32_t>> get(Keys keys, std::span<const Buffer> into,
                                    const Abandoned* abandoned = nullptr);
  // As get(), with nothing read and no hit or miss counted.
  Result<std::vector<uint32_t>> sizes(Keys keys);
  // For a caller that leaves out of a get() the keys that sizes() has missed.
  void count_misses(size_t misses);
  Result<size_t> match_prefix(Keys keys);
  // Gives how many there were. EIO if a replica may still have one.
  Result<size_t> remove(Keys keys, const Abandoned* abandoned = nullptr);
  // ENOENT if the cache has been dropped.
  Result<Stats> stats();

 private:
  Cache(client::Client& client, std::string name, Duration timeout);

  // Null if there is no such cache now.
  std::unique_ptr<Exchange> begin(const Abandoned* abandoned = nullptr);
  void await_disks();
  template <class Update>
  void count(Update update);
  // Null if nothing has been counted since the last call.
  std::unique_ptr<wire::CacheStatsT> take_counted();
  void report_counted(Task done);

  client::Session& session_;
  const std::string name_;
  const Duration timeout_;
  std::mutex mutex_;
  std::optional<Tally> counted_;
  Couriers couriers_;  // Last, so that its threads are the first to stop.
};

}  // namespace spate::kvcache
