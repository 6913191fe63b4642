// A storage node's work for linked directories: loading segments for readers, and running policies.
// It does so as a client of its own cluster, which it becomes when it is first asked. Thread-safe.
#pragma once

#include <map>
#include <set>

#include "base/thread_pool.h"
#include "bucket/load.h"
#include "io/clock.h"
#include "io/rpc.h"

namespace spate::server {

class BucketAgent {
 public:
  // Destroy it once the scheduler has stopped.
  BucketAgent(io::Scheduler& scheduler, client::Options options);
  ~BucketAgent();

  static bool serves(wire::Method method) {
    return method == wire::Method::load || method == wire::Method::run_policy;
  }
  void handle(const io::Request& request, Callback<io::Reply> done);

  std::map<std::string, uint64_t> counters() const;

 private:
  using Segment = std::tuple<InodeId, Epoch, uint64_t>;
  using Askers = std::map<uint64_t, Callback<io::Reply>>;

  Result<client::Client*> connect();
  void begin_load(const wire::LoadRequestT& request, Callback<io::Reply> done);
  void load(const Segment& segment, const wire::LoadRequestT& request);
  void tell_to_ask_again(const Segment& segment, uint64_t asker);
  Result<io::Reply> still_loading() const;  // With the mutex held.
  Result<> run_policy(InodeId link);

  io::Scheduler& scheduler_;
  client::Options options_;
  std::atomic<bool> stopping_ = false;
  std::atomic<uint64_t> loads_done_ = 0;
  std::atomic<uint64_t> loaded_bytes_ = 0;
  std::atomic<uint64_t> failed_loads_ = 0;
  bucket::Allowance memory_{128 * mib};

  std::mutex client_mutex_;
  std::unique_ptr<client::Client> client_;

  std::mutex mutex_;
  std::map<Segment, Askers> loads_;
  uint64_t last_asker_ = 0;
  std::set<InodeId> running_policies_;
  TimePoint next_warning_at_;
  std::optional<Error> outage_;

  ThreadPool loaders_{"spate-loader", 64};
  ThreadPool policy_threads_{"spate-policy", 2};
};

}  // namespace spate::server
