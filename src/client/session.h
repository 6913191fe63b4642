// A client's link to the meta servers: calls that outlast an outage, the routing, and the lease.
// It has a thread of its own, where callbacks run. Thread-safe.
#pragma once

#include <atomic>
#include <mutex>
#include <set>

#include "client/file_table.h"
#include "client/lock_link.h"
#include "client/options.h"
#include "client/passes.h"
#include "client/retry.h"
#include "client/routing_source.h"
#include "cluster/meta_servers.h"
#include "io/cluster_key.h"
#include "io/event_loop.h"
#include "io/rpc.h"
#include "wire/meta.h"

namespace spate::client {

// Hangs seals on a session's lease. One renewal is under way at a time, and both calls are made on
// the session's thread.
class SealHolder {
 public:
  virtual ~SealHolder() = default;

  // Gives the seals for the renewal that is about to be sent.
  virtual std::vector<uint64_t> begin_renewal() = 0;
  // `safe_until` is as in LeaseTerm, if the renewal was answered.
  virtual void end_renewal(const Result<wire::LeaseReplyT>& reply, Duration safe_until) = 0;
};

class Session final : public RoutingSource {
 public:
  // Hears of every attempt to renew the lease, with what it proved if it was answered.
  using OnRenewal = std::function<void(std::optional<LeaseTerm>)>;

  Session(const Options& options, const io::ClusterKey& key, const FileTable& files,
          OnRenewal on_renewal);
  ~Session() override;

  // Before start().
  void hold_seals_for(SealHolder& holder) { seal_holder_ = &holder; }
  // Fetches the routing and takes a lease. It tries each meta server once, and goes on for some
  // seconds if one is there but slow.
  Result<> start();
  // Gives the lease back, if that can be done quickly. After this no callback runs.
  void stop();

  // Unlike the scheduler's clock, this goes on while the machine is suspended.
  static Duration uptime();

  ClientId id() const { return id_; }
  // How many requests have been sent on the metadata lane, counting each resend.
  uint64_t requests() const { return requests_; }
  io::Scheduler& scheduler() { return loop_; }
  const Passes& passes() const { return passes_; }
  // Whether the meta servers, or this client, asked for it.
  bool uses_tls();
  // Whether the last renewal of the lease was answered.
  bool is_in_touch() const { return last_renewal_answered_; }

  // Renews the lease ahead of its time, unless a renewal is under way.
  void renew_soon();
  // The uptime at which this client last ended a change that may have made a path lead elsewhere.
  Duration paths_changed_at() const { return paths_changed_at_; }

  cluster::RoutingPtr routing() const override;
  void refresh_routing() override;
  // Ends once the routing is as new as the manager's was at the call.
  Result<> fetch_routing();
  void fetch_routing(Callback<> done);

  template <class Request>
  void call(const Request& request, Callback<wire::ReplyTo<Request>> done,
            io::Lane lane = io::Lane::metadata) {
    WallTime send_by = WallTime::max();
    if constexpr (requires { request.id; }) {
      if (request.id.client() != ClientId::none) send_by = last_time_to_send_change();
    }
    if (holds_token_) {
      done = [this, done = std::move(done)](Result<wire::ReplyTo<Request>> reply) mutable {
        if (reply) passes_.collect(*reply);
        done(std::move(reply));
      };
    }
    loop_.post([this, lane, send_by,
                call = holds_token_ ? io::make_call(passes_.shown_in(request), {})
                                    : io::make_call(request, {}),
                done = io::decoding(std::move(done))]() mutable {
      send(lane, std::move(call), Retry(loop_.now(), options_.deadline), send_by, std::move(done));
    });
  }

  template <class Request>
  Result<wire::ReplyTo<Request>> call_and_wait(const Request& request,
                                               io::Lane lane = io::Lane::metadata) {
    return wait_for<wire::ReplyTo<Request>>(
        [&](auto done) { this->call(request, std::move(done), lane); });
  }

  // call() and call_and_wait() for a request that must be applied once, which they give an id.
  template <class Request>
  void change(Request& request, Callback<wire::ReplyTo<Request>> done) {
    request.id = {id_, begin_change()};
    call(request, [this, sequence = request.id.sequence(),
                   done = std::move(done)](Result<wire::ReplyTo<Request>> reply) mutable {
      end_change(sequence, changes_paths<Request>);
      done(std::move(reply));
    });
  }

  template <class Request>
  Result<wire::ReplyTo<Request>> change(Request& request) {
    request.id = {id_, begin_change()};
    auto reply = call_and_wait(request);
    end_change(request.id.sequence(), changes_paths<Request>);
    return reply;
  }

  // These bracket an open, from before its request until its file is in the table, so that the
  // file is not reclaimed in between.
  uint64_t begin_open();
  void end_open(uint64_t ticket);

 private:
  template <class Request>
  static constexpr bool changes_paths = std::is_same_v<Request, wire::RenameRequestT> ||
                                        std::is_same_v<Request, wire::RemoveRequestT> ||
                                        std::is_same_v<Request, wire::DetachRequestT> ||
                                        std::is_same_v<Request, wire::ChangeRequestT>;

  Result<> introduce();
  void send(io::Lane lane, io::Call call, Retry retry, WallTime send_by, Callback<io::Reply> done);
  template <class Request>
  void send_once(const Request& request, Duration timeout, Callback<wire::ReplyTo<Request>> done);
  bool awaits_manager(const Error& error);

  WallTime last_time_to_send_change() const;
  uint64_t begin_change();
  void end_change(uint64_t sequence, bool changed_paths);

  wire::RoutingRequestT routing_request() const;
  void install(wire::RoutingReplyT reply);
  void poll_routing(Callback<> done);
  wire::LeaseRequestT lease_request();
  void note_renewal_ended(bool answered);
  void renew_lease(Callback<> done);
  void keep_lease();
  Duration routine_pause() const;
  void renew_within(Duration pause);

  const Options options_;
  const FileTable& files_;
  const OnRenewal on_renewal_;
  const bool holds_token_;
  Passes passes_{files_};
  SealHolder* seal_holder_ = nullptr;
  const ClientId id_{unique_id()};
  io::EventLoop loop_{"spate-session"};
  std::unique_ptr<io::Network> network_;
  std::atomic<bool> refreshing_ = false;
  std::atomic<Duration> paths_changed_at_ = Duration::zero();
  std::atomic<uint64_t> requests_ = 0;
  std::atomic<bool> last_renewal_answered_ = true;
  bool started_ = false;

  mutable std::mutex mutex_;
  cluster::RoutingPtr routing_ = std::make_shared<cluster::Routing>();
  uint64_t next_sequence_ = 1;
  std::set<uint64_t> outstanding_;
  uint64_t next_open_ = 0;
  std::set<uint64_t> opening_;

  // Owned by the loop.
  Random random_{raw(id_)};
  cluster::MetaServers servers_{options_.meta_addresses, raw(id_)};
  std::optional<TimePoint> without_manager_since_;
  uint64_t last_renewal_ = 0;
  bool renewing_ = false;
  Duration asked_pause_{};
  // Opens with a lower ticket began before the last renewal ended.
  uint64_t first_recent_open_ = 0;
  // The renewal whose list of open files the server has, and the table's version when it was made.
  uint64_t listed_at_renewal_ = 0;
  uint64_t listed_version_ = 0;
  bool leaving_ = false;
};

}  // namespace spate::client
