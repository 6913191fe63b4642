// Drives Membership: feeds it requests and the time, saves its records in the store, and only then
// publishes its routing.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "cluster/membership.h"
#include "cluster/routing.h"
#include "io/clock.h"
#include "io/rpc.h"
#include "kv/store.h"

namespace spate::cluster {

class Manager {
 public:
  struct Options {
    // Zero means the count in the store, or the default in a new one.
    uint32_t replicas = 0;
    // The replicas in sync that a write needs, or all of them in a table with fewer. Zero means the
    // count in the store, or two if none was ever given.
    uint32_t min_replicas = 0;
    Membership::Options membership;
    // The meta server's own, for status. Called on the scheduler.
    std::function<std::vector<wire::CounterT>()> counters;
  };

  // Founds a cluster if the store is new. The manager runs on `scheduler`, and blocks it while it
  // saves. Destroy it only after the scheduler has stopped.
  static Result<std::unique_ptr<Manager>> start(io::Scheduler& scheduler, kv::Store& store,
                                                Options options);

  // Use start().
  Manager(io::Scheduler& scheduler, kv::Store& store, Records records, Options options);

  // Whether the method is one of wire/cluster.h.
  static bool serves(wire::Method method);
  // Thread-safe.
  void handle(io::Request request, Callback<io::Reply> done);
  // Never null. Thread-safe.
  RoutingPtr routing() const;

 private:
  Moment now() const { return {scheduler_.now(), scheduler_.wall_time()}; }
  void tick();
  void save_and_publish();

  Result<io::Reply> answer(const io::Request& request);
  Result<io::Reply> answer_heartbeat(wire::HeartbeatRequestT request);
  // Makes the change, and answers once it is published.
  Result<io::Reply> answer_change(const std::function<Result<>()>& change);
  Result<io::Reply> answer_table(const wire::TableRequestT& request);
  io::Reply answer_routing(const wire::RoutingRequestT& request) const;
  io::Reply answer_status() const;

  io::Scheduler& scheduler_;
  kv::Store& store_;
  const std::function<std::vector<wire::CounterT>()> counters_;
  Membership membership_;
  std::optional<Error> save_error_;
  // A node that is refused keeps asking, which is not news.
  std::string last_refusal_;

  mutable std::mutex routing_mutex_;  // The scheduler, as the only writer, reads without it.
  RoutingPtr routing_;
  // The replies that carry the routing, encoded once: every node and client asks after a change.
  Buffer routing_reply_;
  Buffer heartbeat_reply_;
};

}  // namespace spate::cluster
