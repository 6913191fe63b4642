// A meta server's part in managing the cluster. With the embedded store it simply runs the manager.
// With a shared one it stands for election, runs the manager while it is elected, and otherwise
// reports to the manager and passes requests on to it. So any meta server can be asked anything.
#pragma once

#include <atomic>
#include <future>
#include <memory>
#include <mutex>

#include "cluster/election.h"
#include "cluster/manager.h"
#include "io/cluster_key.h"
#include "io/event_loop.h"
#include "kv/engine.h"
#include "server/background_job.h"

namespace spate::server {

class ManagerHost {
 public:
  // Its work is done on `loop`. Destroy it only after that has stopped; it then resigns.
  ManagerHost(io::EventLoop& loop, kv::Engine& store, const io::ClusterKey& key,
              cluster::Manager::Options options);
  ~ManagerHost();

  // Returns once this server is the manager, or has been answered by it. Not from the loop.
  Result<> join();

  // These are thread-safe. The first is for the methods that cluster::Manager serves.
  void handle(io::Request request, Callback<io::Reply> done);
  // Never null.
  cluster::RoutingPtr routing() const;
  // False until the manager of a restored store has published one.
  bool has_routing() const { return has_routing_; }
  bool is_manager() const;

 private:
  // The store, for work that a storm of requests must not hold up.
  class UrgentStore final : public kv::Store {
   public:
    explicit UrgentStore(kv::Engine& engine) : engine_(engine) {}
    Result<std::unique_ptr<kv::Transaction>> begin() override { return engine_.begin_urgent(); }

   private:
    kv::Engine& engine_;
  };

  Result<bool> stand_for_election();
  void follow_election(const Result<>& step);
  Result<> start_manager(kv::Store& store);
  void take_office(cluster::Term term);
  void report_to_manager();
  void forward(const io::Request& request, Callback<io::Reply> done);
  void forward_routing(const io::Request& request, Callback<io::Reply> done);
  void install(cluster::RoutingPtr routing);
  void install(wire::RoutingReplyT reply);
  void note_joining(Result<> outcome);

  io::EventLoop& loop_;
  cluster::Manager::Options options_;
  UrgentStore store_;
  cluster::Election election_;
  // Of the manager that is running here, if one is.
  std::atomic<cluster::Term> term_{};
  std::atomic<bool> has_routing_ = false;
  std::atomic<bool> must_resign_ = false;
  std::promise<Result<>> joined_;
  mutable std::mutex mutex_;
  cluster::RoutingPtr routing_ = std::make_shared<cluster::Routing>();

  // These belong to the loop.
  std::unique_ptr<io::Network> network_;
  std::unique_ptr<cluster::FencedStore> fenced_store_;
  std::unique_ptr<cluster::Manager> manager_;
  std::string manager_address_;
  // Why there is no manager to ask, if there is none.
  std::string trouble_ = "this meta server is starting";
  bool is_reporting_ = false;
  bool is_in_touch_ = true;
  std::optional<TimePoint> join_deadline_;
  std::pair<RoutingVersion, Buffer> routing_reply_;

  std::optional<BackgroundJob> election_job_;
};

}  // namespace spate::server
