// The file system's side of a meta server: the threads that run requests, and the background work.
#pragma once

#include <functional>
#include <memory>

#include "cluster/routing.h"
#include "io/cluster_key.h"
#include "io/rpc.h"
#include "kv/store.h"

namespace spate::server {

class MetaService {
 public:
  // Workers get what cannot be served promptly, and mostly wait: for a read, a commit or a cut.
  static constexpr size_t worker_threads = 32;

  // Makes the root directory in a new store. Both functions must be thread-safe, and `routing`
  // must never give null. Background work is safe on any number of servers, but they would only get
  // in each other's way, so it is done while `is_manager` holds.
  static Result<std::unique_ptr<MetaService>> start(
      kv::Store& store, io::ClusterKey key, std::function<cluster::RoutingPtr()> routing,
      std::function<bool()> is_manager = [] { return true; });
  // Answers the requests under way first. No call of handle() may follow or overlap it.
  virtual ~MetaService() = default;

  // Serves the procedures of wire/meta.h; any other method gets ENOSYS. Thread-safe; never blocks.
  // `done` may run inside the call.
  virtual void handle(io::Request request, Callback<io::Reply> done) = 0;

  // Totals since the start: `meta_requests` (clients' file requests, not their leases) and others.
  // Thread-safe; never blocks.
  virtual std::vector<wire::CounterT> counters() const = 0;
  // Brings those that come from the store up to date, and then runs `done` on any thread.
  virtual void refresh_counters(Task done) = 0;
};

}  // namespace spate::server
