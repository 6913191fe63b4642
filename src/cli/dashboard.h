// A meta server's view of its cluster: it keeps looking, and serves what it last saw to browsers
// and to Prometheus. So no page waits for a server, and no number of viewers adds load to one.
#pragma once

#include <deque>
#include <mutex>

#include "cli/watcher.h"
#include "monitor/exports.h"
#include "server/background_job.h"

namespace spate::cli {

// Thread-safe.
class Dashboard {
 public:
  // `address` is that of this meta server.
  Dashboard(const std::string& address, io::ClusterKey key);

  // Fails if no look has found a manager lately.
  Result<> check_in_touch() const;
  // Adds nothing then.
  void add_metrics(monitor::Metrics& metrics) const;
  // The page, its files and its figures.
  monitor::Routes routes() const;

 private:
  struct Point {
    double time_s = 0;
    std::optional<monitor::Loads> loads;
    uint64_t cache_hits = 0;
    uint64_t cache_misses = 0;
  };

  Result<bool> look();
  bool has_seen_lately() const;
  JsonObject history_json() const;
  monitor::Page state_page() const;

  Watcher watcher_;
  mutable std::mutex mutex_;
  std::optional<Observation> last_seen_;
  TimePoint last_seen_at_;
  Result<> last_look_ = fail(EAGAIN, "the meta server is starting");
  std::deque<Point> history_;
  server::BackgroundJob job_;
};

}  // namespace spate::cli
