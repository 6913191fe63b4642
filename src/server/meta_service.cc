#include "server/meta_service.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <future>

#include "base/thread_pool.h"
#include "meta/auditor.h"
#include "meta/detachments.h"
#include "meta/file_system.h"
#include "meta/leases.h"
#include "meta/reclaimer.h"
#include "meta/releaser.h"
#include "meta/remover.h"
#include "meta/sealer.h"
#include "meta/tree_walker.h"
#include "server/background_job.h"
#include "server/link_service.h"
#include "server/storage_cutter.h"
#include "wire/peers.h"
#include "wire/seal.h"

namespace spate::server {
namespace {

constexpr size_t lease_threads = 8;
// Few, so that a check takes little from the file system's users.
constexpr size_t audit_threads = 2;
constexpr Duration census_interval = 5s;
constexpr Duration reclaim_interval = 500ms;
constexpr Duration intent_interval = 1s;
constexpr Duration walk_interval = 200ms;
constexpr Duration seal_interval = 100ms;
constexpr Duration policy_interval = 2s;

static_assert(meta::Truncator::max_waiting <= MetaService::worker_threads / 2);

class Service final : public MetaService {
 public:
  Service(kv::Store& store, io::ClusterKey key, const meta::GetRouting& routing,
          std::function<bool()> is_manager)
      : store_(store),
        is_manager_(std::move(is_manager)),
        links_(store, key, routing),
        cutter_(std::move(key), routing),
        truncator_(store, clock_, cutter_, routing),
        file_system_(store, clock_, truncator_, routing),
        reclaimer_(store, clock_, cutter_, routing),
        walker_(store, clock_),
        remover_(store, clock_),
        auditor_(meta::make_auditor(store, routing)) {}

  ~Service() override {
    stopping_ = true;
    census_job_.stop();
    reclaim_job_.stop();
    intent_job_.stop();
    walk_job_.stop();
    remove_job_.stop();
    freeze_job_.stop();
    fence_job_.stop();
    unseal_job_.stop();
    release_job_.stop();
    policy_job_.stop();
    cutter_.interrupt();
    const std::future<void> prompt_requests_ended = prompt_token_->get_future();
    prompt_token_.reset();
    prompt_requests_ended.wait();
  }

  void handle(io::Request request, Callback<io::Reply> done) override {
    if (const auto audit = find_audit(request.method)) {
      return enqueue(audit_workers_, audit, *auditor_, std::move(request), std::move(done));
    }
    if (request.method == wire::Method::sign) {
      return enqueue(signers_, &serve_as<LinkService, wire::SignRequestT>, links_,
                     std::move(request), std::move(done));
    }
    const auto serve = find_procedure(request.method);
    if (serve == nullptr) {
      return done(fail(ENOSYS, "a meta server has no procedure {}", raw(request.method)));
    }
    // A storm of requests must not cost any client its lease.
    const bool is_lease = request.method == wire::Method::lease;
    if (request.method != wire::Method::peers) ++(is_lease ? lease_renewals_ : requests_);
    ThreadPool& workers = is_lease ? lease_workers_ : workers_;
    file_system_.serve_promptly(request.method, request.message,
                                [this, token = prompt_token_, &workers, serve, request,
                                 done = std::move(done)](Result<Buffer> reply) mutable {
                                  if (reply) return done(io::Reply{.message = *std::move(reply)});
                                  if (reply.error().code != EAGAIN)
                                    return done(fail(std::move(reply).error()));
                                  enqueue(workers, serve, file_system_, std::move(request),
                                          std::move(done));
                                });
  }

  std::vector<wire::CounterT> counters() const override {
    std::vector<wire::CounterT> counters{{.name = "meta_requests", .value = requests_},
                                         {.name = "lease_renewals", .value = lease_renewals_},
                                         {.name = "leases_expired", .value = leases_expired_},
                                         {.name = "files_reclaimed", .value = files_reclaimed_},
                                         {.name = "entries_removed", .value = entries_removed_},
                                         {.name = "store_retries", .value = store_.retries()}};
    if (is_manager_()) counters.push_back({.name = "detachments_pending", .value = detachments_});
    return counters;
  }

  void refresh_counters(Task done) override {
    if (!is_manager_()) return done();
    audit_workers_.post([this, done = std::move(done)]() mutable {
      if (is_manager_() && !stopping_) {
        detachments_ = meta::count_detachments(store_).value_or(detachments_);
      }
      done();
    });
  }

 private:
  template <class Server>
  using Serve = Result<io::Reply> (*)(Server&, const Buffer& message);

  // Connections take turns, and the transport's budgets bound how much they queue.
  template <class Server>
  void enqueue(ThreadPool& workers, Serve<Server> serve, Server& server, io::Request request,
               Callback<io::Reply> done) {
    const io::Peer* const owner = request.peer.get();
    workers.post(
        [this, serve, &server, request = std::move(request), done = std::move(done)]() mutable {
          if (stopping_) return done(fail(EAGAIN, "the meta server is stopping"));
          // A client that gives back its lease does not wait long for the answer.
          if (request.peer && request.peer->is_gone && request.method != wire::Method::lease) {
            return done(fail(ENOTCONN, "the caller has gone"));
          }
          done(serve(server, request.message));
        },
        owner);
  }

  template <class Server, class Request>
  static Result<io::Reply> serve_as(Server& server, const Buffer& message) {
    const Request request = SPATE_TRY(wire::decode<Request>(message.span()));
    return io::make_reply(server.serve(request));
  }

  template <class Server, class... Requests>
  static Serve<Server> find_among(wire::Method method) {
    for (const auto& [number, serve] :
         {std::pair{wire::Procedure<Requests>::method, &serve_as<Server, Requests>}...}) {
      if (number == method) return serve;
    }
    return nullptr;
  }

  static Serve<meta::FileSystem> find_procedure(wire::Method method) {
    return find_among<meta::FileSystem, wire::StatRequestT, wire::OpenRequestT, wire::GrantRequestT,
                      wire::MakeRequestT, wire::RemoveRequestT, wire::RenameRequestT,
                      wire::ListRequestT, wire::ChangeRequestT, wire::PublishRequestT,
                      wire::LinkRequestT, wire::AllocateRequestT, wire::GetAttributeRequestT,
                      wire::SetAttributeRequestT, wire::DetachRequestT, wire::SetLayoutRequestT,
                      wire::SetQuotaRequestT, wire::UsageRequestT, wire::LeaseRequestT,
                      wire::LockRequestT, wire::LookupsRequestT, wire::SealRequestT,
                      wire::FindSealRequestT, wire::BucketRequestT, wire::ImportRequestT,
                      wire::ObjectRequestT, wire::PeersRequestT, wire::TokenRequestT>(method);
  }

  static Serve<meta::Auditor> find_audit(wire::Method method) {
    return find_among<meta::Auditor, wire::AuditRequestT, wire::LinksRequestT, wire::NamesRequestT,
                      wire::InspectRequestT>(method);
  }

  BackgroundJob::Step if_manager(BackgroundJob::Step step) {
    return [this, step = std::move(step)] { return is_manager_() ? step() : false; };
  }

  // The manager's server has the count from its reclaimer.
  Result<bool> count_clients() {
    if (!is_manager_()) file_system_.note_clients(SPATE_TRY(meta::count_live_leases(store_)));
    return false;
  }

  Result<bool> reclaim() {
    const meta::Reclaimer::Progress progress = reclaimer_.step();
    file_system_.note_clients(reclaimer_.live_leases());
    leases_expired_ += progress.leases_expired;
    files_reclaimed_ += progress.files_reclaimed;
    SPATE_TRY(progress.outcome);
    return progress.has_more;
  }

  static Result<bool> no_more(const Result<>& step) {
    return step ? Result<bool>(false) : fail(step.error());
  }

  Result<bool> remove_detached() {
    const meta::Remover::Progress progress = SPATE_TRY(remover_.step());
    entries_removed_ += progress.entries_removed;
    return progress.has_more;
  }

  std::atomic<uint64_t> requests_ = 0;
  std::atomic<uint64_t> lease_renewals_ = 0;
  std::atomic<uint64_t> leases_expired_ = 0;
  std::atomic<uint64_t> files_reclaimed_ = 0;
  std::atomic<uint64_t> entries_removed_ = 0;

  std::atomic<uint64_t> detachments_ = 0;
  std::atomic<bool> stopping_ = false;

  kv::Store& store_;
  const std::function<bool()> is_manager_;
  io::Clock clock_;
  LinkService links_;
  StorageCutter cutter_;
  meta::Truncator truncator_;
  meta::FileSystem file_system_;
  meta::Reclaimer reclaimer_;
  meta::TreeWalker walker_;
  meta::Remover remover_;
  meta::Releaser releaser_{store_, clock_};
  meta::Sealer sealer_{store_, clock_, truncator_};
  std::unique_ptr<meta::Auditor> auditor_;
  // Each request that waits for its commit has a copy. The promise breaks when the last one goes.
  std::shared_ptr<std::promise<void>> prompt_token_ = std::make_shared<std::promise<void>>();

  // The threads come last, so that they end before what they use.
  ThreadPool workers_{"meta-worker", worker_threads};
  ThreadPool lease_workers_{"meta-lease", lease_threads};
  ThreadPool audit_workers_{"meta-audit", audit_threads};
  // Their own, since one may have to wait for an instance metadata service.
  ThreadPool signers_{"meta-signer", 8};
  BackgroundJob census_job_{"counting clients", census_interval,
                            [this] { return count_clients(); }};
  BackgroundJob reclaim_job_{"reclaiming", reclaim_interval,
                             if_manager([this] { return reclaim(); })};
  BackgroundJob intent_job_{"truncating", intent_interval,
                            if_manager([this] { return no_more(truncator_.finish_intents()); })};
  BackgroundJob walk_job_{"counting", walk_interval, if_manager([this] { return walker_.step(); })};
  BackgroundJob remove_job_{"removing", walk_interval,
                            if_manager([this] { return remove_detached(); })};
  BackgroundJob freeze_job_{"freezing", seal_interval,
                            if_manager([this] { return sealer_.freeze(); })};
  BackgroundJob fence_job_{"fencing", seal_interval,
                           if_manager([this] { return sealer_.fence(); })};
  BackgroundJob unseal_job_{"unsealing", walk_interval,
                            if_manager([this] { return sealer_.unseal(); })};
  BackgroundJob release_job_{"releasing", reclaim_interval,
                             if_manager([this] { return no_more(releaser_.step()); })};
  BackgroundJob policy_job_{"tiering", policy_interval,
                            if_manager([this] { return no_more(links_.start_due_policies()); })};
};

}  // namespace

Result<std::unique_ptr<MetaService>> MetaService::start(
    kv::Store& store, io::ClusterKey key, std::function<cluster::RoutingPtr()> routing,
    std::function<bool()> is_manager) {
  SPATE_TRY(meta::prepare_store(store, io::Clock().wall_time(), geteuid(), getegid()));
  return std::make_unique<Service>(store, std::move(key), routing, std::move(is_manager));
}

}  // namespace spate::server
