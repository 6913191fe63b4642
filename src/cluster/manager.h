// Drives Membership: feeds it requests and the time, saves its records in the store, and only then
// publishes its routing.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "cluster/membership.h"
#include "cluster/recollection.h"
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
    // Also for status.
    std::string store_name;
    std::string dashboard_url;
    bool requires_tls = false;
    // If given, the manager answers and decides nothing while this is false.
    std::function<bool()> is_in_office;
    // If given, hears of each routing that is published.
    std::function<void(RoutingPtr)> on_routing;
  };

  // Whether start() would accept these for the cluster in the store. Writes nothing.
  static Result<> check(kv::Store& store, const Options& options);
  // Founds a cluster if the store is new. The manager runs on `scheduler`, and blocks it while it
  // saves. Destroy it on the scheduler, or after that has stopped.
  static Result<std::unique_ptr<Manager>> start(io::Scheduler& scheduler, kv::Store& store,
                                                Options options);

  // Use start().
  Manager(io::Scheduler& scheduler, kv::Store& store, Records records, Options options);

  // Whether the method is one of wire/cluster.h.
  static bool serves(wire::Method method);
  // Thread-safe. Gives EAGAIN if the manager is destroyed before it gets to the request.
  void handle(io::Request request, Callback<io::Reply> done);
  // Never null, but empty while a restored store is being checked. Thread-safe.
  RoutingPtr routing() const;

 private:
  Moment now() const { return {scheduler_.now(), scheduler_.wall_time()}; }
  bool is_in_office() const { return !options_.is_in_office || options_.is_in_office(); }
  void tick_after(Duration delay);
  void save_and_publish();
  void note_save(const Result<>& saved);
  Result<> end_recollection();

  Result<io::Reply> answer(const io::Request& request);
  Result<io::Reply> answer_while_recollecting(const io::Request& request);
  Result<io::Reply> recollect(const wire::HeartbeatRequestT& request);
  Result<io::Reply> answer_meta_heartbeat(const wire::MetaHeartbeatRequestT& request);
  Result<io::Reply> answer_heartbeat(wire::HeartbeatRequestT request);
  // Makes the change, and answers once it is published.
  Result<io::Reply> answer_change(const std::function<Result<>()>& change);
  Result<io::Reply> answer_table(const wire::TableRequestT& request);
  io::Reply answer_routing(RoutingVersion known) const;
  io::Reply answer_status() const;

  io::Scheduler& scheduler_;
  kv::Store& store_;
  const Options options_;
  // Expires with the manager, for the tasks that it has posted.
  const std::shared_ptr<const bool> alive_ = std::make_shared<bool>();
  // While there is a recollection, the membership is only for status.
  std::optional<Recollection> recollection_;
  std::unique_ptr<Membership> membership_;
  std::optional<Error> save_error_;
  // A node that is refused keeps asking, which is not news.
  std::string last_refusal_;

  mutable std::mutex routing_mutex_;  // The scheduler, as the only writer, reads without it.
  RoutingPtr routing_ = std::make_shared<Routing>();
  // The replies that carry the routing, encoded once: every node and client asks after a change.
  Buffer routing_reply_;
  Buffer heartbeat_reply_;
};

}  // namespace spate::cluster
