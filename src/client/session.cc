#include "client/session.h"

#include <cerrno>
#include <ctime>
#include <thread>

#include "base/log.h"
#include "io/network.h"

namespace spate::client {
namespace {

constexpr Duration request_timeout = 15s;
constexpr Duration control_timeout = 4s;
constexpr Duration handover_patience = 4s;
constexpr Duration start_patience = 8s;
constexpr Duration first_renewal_retry = 200ms;
constexpr Duration farewell_timeout = 500ms;
constexpr Duration min_refresh_interval = 50ms;
constexpr Duration max_lateness = 10min;

static_assert(wire::max_client_deadline + max_lateness < wire::outcome_retention);

}  // namespace

Session::Session(const Options& options, const io::ClusterKey& key, const FileTable& files,
                 OnRenewal on_renewal)
    : options_(options),
      files_(files),
      on_renewal_(std::move(on_renewal)),
      holds_token_(key.is_token()),
      network_(io::make_tcp_network(loop_, key)) {}

Session::~Session() { stop(); }

Duration Session::uptime() {
  timespec time{};
  clock_gettime(CLOCK_BOOTTIME, &time);
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

Result<> Session::start() {
  if (options_.lease < wire::min_lease_lifetime || options_.lease > wire::max_lease_lifetime) {
    return fail(EINVAL, "a lease must last from {:g} s to {:g} s",
                to_seconds(wire::min_lease_lifetime), to_seconds(wire::max_lease_lifetime));
  }
  Retry retry(loop_.now(), std::min(start_patience, options_.deadline));
  Random random(unique_id());
  bool is_anyone_there = false;
  size_t silences = 0;
  for (size_t tries = 1;; ++tries) {
    Result<> outcome = introduce();
    if (outcome) break;
    const Error& error = outcome.error();
    if (!io::is_transient(error)) return outcome;
    is_anyone_there |= error.code == ETIMEDOUT || error.code == EAGAIN;
    const size_t servers = options_.meta_addresses.size() + routing()->message().metas.size();
    // One server that hangs may use up the patience, while another would answer by now.
    silences += error.code == ETIMEDOUT ? 1 : 0;
    if (tries < servers || (error.code == ETIMEDOUT && silences < servers)) continue;
    if (!is_anyone_there) return outcome;
    const Result<Duration> pause = retry.pause_after(error, loop_.now(), random);
    if (!pause) return outcome;
    std::this_thread::sleep_for(*pause);
  }
  started_ = true;
  loop_.post([this] { renew_within(routine_pause()); });
  return {};
}

bool Session::uses_tls() {
  return *loop_.run([this] { return Result<bool>(network_->uses_tls()); });
}

Result<> Session::introduce() {
  return wait_for([this](Callback<> done) {
    loop_.post([this, done = std::move(done)]() mutable {
      poll_routing([this, done = std::move(done)](Result<> polled) mutable {
        polled ? renew_lease(std::move(done)) : done(polled);
      });
    });
  });
}

void Session::stop() {
  if (std::exchange(started_, false)) {
    const Result<wire::LeaseReplyT> released = wait_for<wire::LeaseReplyT>([this](auto done) {
      loop_.post([this, done = std::move(done)]() mutable {
        leaving_ = true;
        send_once(lease_request(), farewell_timeout, std::move(done));
      });
    });
    if (!released) log::debug("the lease is left to expire: {}", released.error().message);
  }
  loop_.stop();
}

void Session::send(io::Lane lane, io::Call call, Retry retry, WallTime send_by,
                   Callback<io::Reply> done) {
  if (loop_.wall_time() > send_by) {
    return done(fail(EIO, "gave up long past the deadline; the change may have been made"));
  }
  if (lane == io::Lane::metadata) ++requests_;
  call.timeout = retry.attempt_timeout(loop_.now(), request_timeout);
  network_->call(servers_.current(), lane, call,
                 [this, lane, call, retry, send_by, address = servers_.current(),
                  done = std::move(done)](Result<io::Reply> reply) mutable {
                   if (reply) return done(std::move(reply));
                   const Error error =
                       servers_.on_failure(address, std::move(reply).error(), loop_.now());
                   if (!io::is_transient(error)) return done(fail(for_application(error)));
                   const Result<Duration> pause = retry.pause_after(error, loop_.now(), random_);
                   if (!pause) return done(fail(pause.error()));
                   loop_.post_after(*pause, [this, lane, call = std::move(call), retry, send_by,
                                             done = std::move(done)]() mutable {
                     send(lane, std::move(call), retry, send_by, std::move(done));
                   });
                 });
}

// While the manager changes, no server has one to ask, and the next server may be the one that
// hangs. If that goes on, it is more likely this server that is cut off.
bool Session::awaits_manager(const Error& error) {
  if (error.code != EAGAIN || routing()->message().metas.empty()) return false;
  if (!without_manager_since_) without_manager_since_ = loop_.now();
  return loop_.now() - *without_manager_since_ < handover_patience;
}

template <class Request>
void Session::send_once(const Request& request, Duration timeout,
                        Callback<wire::ReplyTo<Request>> done) {
  io::call(*network_, servers_.current(), io::Lane::control, request, timeout,
           [this, address = servers_.current(), done = std::move(done)](auto reply) mutable {
             if (reply) return done(std::move(reply));
             if (std::is_same_v<Request, wire::RoutingRequestT> && awaits_manager(reply.error())) {
               return done(std::move(reply));
             }
             Error error = servers_.on_failure(address, std::move(reply).error(), loop_.now());
             // No load holds up these calls for long, so the others are not worth waiting for.
             if (error.code == ETIMEDOUT && servers_.current() != address) {
               network_->disconnect(address);
             }
             done(fail(std::move(error)));
           });
}

// A process that was stopped for hours must not resend a change whose outcome the servers may have
// forgotten. This goes by the wall clock, since the steady one stands still while a machine sleeps.
WallTime Session::last_time_to_send_change() const {
  return loop_.wall_time() + options_.deadline + max_lateness;
}

uint64_t Session::begin_change() {
  const std::lock_guard lock(mutex_);
  outstanding_.insert(next_sequence_);
  return next_sequence_++;
}

void Session::end_change(uint64_t sequence, bool changed_paths) {
  const std::lock_guard lock(mutex_);
  if (changed_paths) paths_changed_at_ = uptime();
  outstanding_.erase(sequence);
}

uint64_t Session::begin_open() {
  const std::lock_guard lock(mutex_);
  opening_.insert(next_open_);
  return next_open_++;
}

void Session::end_open(uint64_t ticket) {
  const std::lock_guard lock(mutex_);
  opening_.erase(ticket);
}

cluster::RoutingPtr Session::routing() const {
  const std::lock_guard lock(mutex_);
  return routing_;
}

wire::RoutingRequestT Session::routing_request() const {
  wire::RoutingRequestT request;
  request.known = routing()->version();
  return request;
}

void Session::install(wire::RoutingReplyT reply) {
  if (!reply.routing) return;
  auto routing = std::make_shared<const cluster::Routing>(std::move(*reply.routing));
  if (routing->version() <= this->routing()->version()) return;
  for (const std::string& gone : servers_.learn(*routing, loop_.now())) network_->disconnect(gone);
  const std::lock_guard lock(mutex_);
  routing_ = std::move(routing);
}

void Session::poll_routing(Callback<> done) {
  send_once(routing_request(), control_timeout,
            [this, done = std::move(done)](Result<wire::RoutingReplyT> reply) mutable {
              if (!reply) return done(fail(reply.error()));
              without_manager_since_.reset();
              install(*std::move(reply));
              done({});
            });
}

void Session::refresh_routing() {
  if (refreshing_.exchange(true)) return;
  loop_.post([this] {
    poll_routing([this](const Result<>&) {
      loop_.post_after(min_refresh_interval, [this] { refreshing_ = false; });
    });
  });
}

Result<> Session::fetch_routing() {
  return wait_for([this](Callback<> done) { fetch_routing(std::move(done)); });
}

void Session::fetch_routing(Callback<> done) {
  call(
      routing_request(),
      [this, done = std::move(done)](Result<wire::RoutingReplyT> reply) mutable {
        if (!reply) return done(fail(reply.error()));
        install(*std::move(reply));
        done({});
      },
      io::Lane::control);
}

wire::LeaseRequestT Session::lease_request() {
  wire::LeaseRequestT request;
  request.client = id_;
  request.renewal = ++last_renewal_;
  request.release = leaving_;
  request.lifetime_ms = static_cast<uint32_t>(options_.lease / 1ms);
  const std::lock_guard lock(mutex_);
  request.settled_below = outstanding_.empty() ? next_sequence_ : *outstanding_.begin();
  // The reclaimer takes a list to cover every open made before the previous renewal was stored,
  // which for an unanswered one may be yet to come. The list is read after this, so an open that
  // ends meanwhile is in it.
  request.provisional =
      !last_renewal_answered_ || (!opening_.empty() && *opening_.begin() < first_recent_open_);
  return request;
}

void Session::note_renewal_ended(bool answered) {
  renewing_ = false;
  last_renewal_answered_ = answered;
  const std::lock_guard lock(mutex_);
  first_recent_open_ = next_open_;
}

void Session::renew_lease(Callback<> done) {
  renewing_ = true;
  wire::LeaseRequestT request = lease_request();
  if (seal_holder_ != nullptr) request.seals = seal_holder_->begin_renewal();
  if (const uint64_t version = files_.version(); version != listed_version_) {
    listed_version_ = version;
    listed_at_renewal_ = 0;
  }
  request.open_files_as_of = listed_at_renewal_;
  if (listed_at_renewal_ == 0) request.open_files = files_.inodes();
  // The servers count from later than this. A fifth is left for clocks that differ in rate, and for
  // writes on their way.
  const Duration safe_until = uptime() + options_.lease * 4 / 5;
  send_once(request, std::min(control_timeout, options_.lease / 2),
            [this, safe_until, renewal = request.renewal,
             done = std::move(done)](Result<wire::LeaseReplyT> reply) mutable {
              note_renewal_ended(reply.has_value());
              on_renewal_(reply ? std::optional(LeaseTerm{reply->incarnation, safe_until})
                                : std::nullopt);
              if (seal_holder_ != nullptr) seal_holder_->end_renewal(reply, safe_until);
              if (!reply) return done(fail(reply.error()));
              asked_pause_ = 1ms * reply->pause_ms;
              if (reply->routing_version == RoutingVersion::none ||
                  reply->routing_version > routing()->version()) {
                refresh_routing();
              }
              if (listed_at_renewal_ == 0) listed_at_renewal_ = renewal;
              if (reply->needs_open_files) listed_at_renewal_ = 0;
              done({});
            });
}

void Session::keep_lease() {
  if (leaving_ || renewing_) return;
  renew_lease([this, was_answered = is_in_touch()](const Result<>& renewed) {
    if (!renewed) log::debug("cannot renew the lease: {}", renewed.error().message);
    // A first failure may mean only that the server had closed an idle connection.
    renew_within(!renewed && was_answered ? first_renewal_retry : routine_pause());
  });
}

void Session::renew_soon() {
  loop_.post([this] { keep_lease(); });
}

Duration Session::routine_pause() const {
  return std::min(std::max(wire::lease_renewal_interval, asked_pause_), options_.lease / 6);
}

// With jitter, or clients that started together would go on renewing together.
void Session::renew_within(Duration pause) {
  pause -= Duration(random_.below(pause.count() / (asked_pause_ > 0s ? 4 : 16)));
  loop_.post_after(pause, [this, renewal = last_renewal_] {
    if (renewal == last_renewal_) keep_lease();
  });
}

}  // namespace spate::client
