// Looks at a whole cluster from time to time, for `top` and the dashboard.
#pragma once

#include "cli/json.h"
#include "cli/server_calls.h"
#include "monitor/activity.h"

namespace spate::cli {

struct Observation {
  wire::StatusReplyT status;
  // These are since the last observation.
  monitor::Activity activity;
  uint64_t cache_hits = 0;
  uint64_t cache_misses = 0;
};

class Watcher {
 public:
  Watcher(const client::Options& options, io::ClusterKey key, bool with_clients)
      : calls_(options, std::move(key)), with_clients_(with_clients) {}

  // Blocks. A server that does not answer is left out of the activity.
  Result<Observation> observe();

 private:
  ServerCalls calls_;
  const bool with_clients_;
  monitor::Readings readings_;
  std::map<std::pair<NodeId, std::string>, uint64_t> counters_;
};

// With the busiest `max_clients`.
JsonObject activity_json(const Observation& seen, size_t max_clients);

}  // namespace spate::cli
