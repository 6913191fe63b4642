#include "server/manager_host.h"

#include <cerrno>

#include "base/log.h"
#include "io/network.h"

namespace spate::server {
namespace {

using cluster::Term;

constexpr Duration join_patience = 20s;
constexpr Duration report_timeout = 2s;
// Shorter than the callers' own, or they would take a silent manager for a silent server here.
constexpr Duration quick_forward_timeout = 800ms;
constexpr Duration forward_timeout = 10s;
// After it could not start a manager, a server leaves the others this long to try.
constexpr Duration rest_after_failure = 5s;

}  // namespace

ManagerHost::ManagerHost(io::EventLoop& loop, kv::Engine& store, const io::ClusterKey& key,
                         cluster::Manager::Options options)
    : loop_(loop),
      options_(std::move(options)),
      store_(store),
      election_(store_, loop, options_.membership.address),
      network_(io::make_tcp_network(loop, key)) {
  options_.store_name = store.name();
  options_.membership.has_shared_store = store.is_shared();
  options_.on_routing = [this](cluster::RoutingPtr routing) { install(std::move(routing)); };
  if (store.is_shared()) options_.is_in_office = [this] { return election_.holds(term_); };
}

ManagerHost::~ManagerHost() {
  if (!election_job_) return;
  election_job_.reset();
  if (election_.standing().term == Term::none) return;
  if (const Result<> resigned = election_.resign(0s); !resigned) {
    log::warning("the manager's lease is left to expire: {}", resigned.error().message);
  }
}

Result<> ManagerHost::join() {
  if (!options_.membership.has_shared_store)
    return loop_.run([this] { return start_manager(store_); });
  SPATE_TRY(cluster::Manager::check(store_, options_));
  std::future<Result<>> joined = joined_.get_future();
  join_deadline_ = loop_.now() + join_patience;
  election_job_.emplace("the election", cluster::election_interval,
                        [this] { return stand_for_election(); });
  return joined.get();
}

// An error that may pass ends the joining only once its time is up.
void ManagerHost::note_joining(Result<> outcome) {
  if (!join_deadline_) return;
  if (!outcome && io::is_transient(outcome.error()) && loop_.now() < *join_deadline_) return;
  join_deadline_.reset();
  joined_.set_value(std::move(outcome));
}

// On a thread of its own, since both it and the manager block on the store.
Result<bool> ManagerHost::stand_for_election() {
  const Result<> step =
      must_resign_.exchange(false) ? election_.resign(rest_after_failure) : election_.step();
  loop_.post([this, step] { follow_election(step); });
  SPATE_TRY(step);
  return false;
}

void ManagerHost::follow_election(const Result<>& step) {
  cluster::Election::Standing standing = election_.standing();
  if (manager_ && standing.term != term_) {
    log::warning("this server is no longer the manager");
    term_ = Term::none;
    manager_.reset();
  }
  trouble_ = "the meta servers are choosing a manager";
  if (standing.manager_address == options_.membership.address) {
    trouble_ = fmt::format(
        "the manager's lease is held by an earlier process at {}, or by another "
        "host that advertises the same",
        std::exchange(standing.manager_address, ""));
  }
  if (!step) trouble_ = step.error().message;
  if (standing.manager_address != manager_address_) {
    if (!manager_address_.empty()) network_->disconnect(manager_address_);
    manager_address_ = standing.manager_address;
    if (!manager_address_.empty()) {
      log::info("the manager is at {}", manager_address_);
      options_.membership.predecessor = manager_address_;
    }
  }

  // A server that cannot reach the store does not report, so that it is soon taken to be down.
  if (step && !manager_address_.empty()) return report_to_manager();
  if (!manager_ && election_.holds(standing.term) && !must_resign_) take_office(standing.term);
  note_joining(manager_ ? Result<>() : fail(EAGAIN, "there is no manager: {}", trouble_));
}

Result<> ManagerHost::start_manager(kv::Store& store) {
  manager_ = SPATE_TRY(cluster::Manager::start(loop_, store, options_));
  return {};
}

void ManagerHost::take_office(Term term) {
  fenced_store_ = std::make_unique<cluster::FencedStore>(store_, term);
  term_ = term;
  const Result<> started = start_manager(*fenced_store_);
  if (started) return log::info("this server is now the manager");
  term_ = Term::none;
  trouble_ = started.error().message;
  log::error("cannot start the manager: {}", trouble_);
  if (started.error().code == EAGAIN || started.error().code == ESTALE) return;
  must_resign_ = true;
  note_joining(started);
}

void ManagerHost::report_to_manager() {
  if (std::exchange(is_reporting_, true)) return;
  wire::MetaHeartbeatRequestT request;
  request.address = options_.membership.address;
  request.pid = options_.membership.pid;
  request.known = routing()->version();
  request.requires_tls = options_.requires_tls;
  for (wire::CounterT& counter : options_.counters()) {
    request.counters.push_back(std::make_unique<wire::CounterT>(std::move(counter)));
  }
  io::call(*network_, manager_address_, io::Lane::control, request, report_timeout,
           [this](Result<wire::RoutingReplyT> reply) {
             is_reporting_ = false;
             if (std::exchange(is_in_touch_, reply.has_value()) && !reply) {
               log::warning("no answer from the manager: {}", reply.error().message);
             }
             if (!reply) return note_joining(fail_about("cannot join the manager", reply.error()));
             install(*std::move(reply));
             note_joining({});
           });
}

void ManagerHost::handle(io::Request request, Callback<io::Reply> done) {
  loop_.dispatch([this, request = std::move(request), done = std::move(done)]() mutable {
    if (manager_) return manager_->handle(std::move(request), std::move(done));
    if (manager_address_.empty()) return done(fail(EAGAIN, "there is no manager: {}", trouble_));
    request.method == wire::Method::routing ? forward_routing(request, std::move(done))
                                            : forward(request, std::move(done));
  });
}

// A request goes only to the holder of a later term than this server ever had, so none goes round.
void ManagerHost::forward(const io::Request& request, Callback<io::Reply> done) {
  const bool is_quick =
      request.method == wire::Method::heartbeat || request.method == wire::Method::routing;
  network_->call(manager_address_, io::Lane::control,
                 {.method = request.method,
                  .message = request.message,
                  .timeout = is_quick ? quick_forward_timeout : forward_timeout},
                 [done = std::move(done)](Result<io::Reply> reply) mutable {
                   // The caller must not take the manager's silence, or its key, for this server's.
                   const int code = reply ? 0 : reply.error().code;
                   if (code == ENOTCONN || code == ETIMEDOUT || code == EKEYREJECTED) {
                     reply = fail(EAGAIN, "no answer from the manager: {}", reply.error().message);
                   }
                   done(std::move(reply));
                 });
}

// The manager is asked only for what this server lacks, so that a crowd of clients costs it little.
void ManagerHost::forward_routing(const io::Request& request, Callback<io::Reply> done) {
  const auto asked = wire::decode<wire::RoutingRequestT>(request.message.span());
  if (!asked) return done(fail(asked.error()));
  auto on_reply = [this, known = asked->known,
                   done = std::move(done)](Result<wire::RoutingReplyT> reply) mutable {
    if (!reply) return done(fail(std::move(reply).error()));
    install(*std::move(reply));
    const cluster::RoutingPtr latest = routing();
    if (known >= latest->version()) return done(io::Reply{wire::encode(wire::RoutingReplyT{})});
    if (routing_reply_.first != latest->version()) {
      wire::RoutingReplyT whole;
      whole.routing = std::make_unique<wire::RoutingT>(latest->message());
      routing_reply_ = {latest->version(), wire::encode(whole)};
    }
    done(io::Reply{routing_reply_.second});
  };
  forward(
      {wire::Method::routing, wire::encode(wire::RoutingRequestT{.known = routing()->version()})},
      io::decoding<wire::RoutingReplyT>(std::move(on_reply)));
}

void ManagerHost::install(wire::RoutingReplyT reply) {
  if (reply.routing) install(std::make_shared<const cluster::Routing>(std::move(*reply.routing)));
}

void ManagerHost::install(cluster::RoutingPtr routing) {
  const std::lock_guard lock(mutex_);
  if (routing->version() > routing_->version()) routing_.swap(routing);
  has_routing_ = true;
}

cluster::RoutingPtr ManagerHost::routing() const {
  const std::lock_guard lock(mutex_);
  return routing_;
}

bool ManagerHost::is_manager() const {
  return !options_.membership.has_shared_store || election_.holds(term_);
}

}  // namespace spate::server
