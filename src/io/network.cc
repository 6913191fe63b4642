#include "io/network.h"

#include <algorithm>
#include <map>

#include "base/log.h"
#include "base/random.h"
#include "io/channel.h"

namespace spate::io {
namespace {

// A server's lanes, and the connections that are taking over from theirs.
constexpr size_t endpoints_per_server = 8;
// How long calls wait for RDMA before they go by TCP, and how long it gets when none could.
constexpr Duration short_patience = 1s;
constexpr Duration long_patience = 10s;
// After RDMA has failed, TCP is used for a pause that doubles while the failures go on.
constexpr Duration first_pause = 2s;
constexpr Duration longest_pause = 300s;
constexpr Duration failure_memory = 60s;
constexpr Duration warning_interval = 60s;

// The connections to one address on one lane.
struct Route {
  std::shared_ptr<Channel> current;
  // Tries RDMA again, while `current` carries the calls by TCP.
  std::shared_ptr<Channel> candidate;
  std::vector<std::shared_ptr<Channel>> retiring;
  Duration pause{};
  TimePoint rdma_again_at;

  bool remembers_failure(TimePoint now) const {
    return pause != 0s && now < rdma_again_at + failure_memory;
  }

  std::vector<std::shared_ptr<Channel>> channels() const {
    std::vector<std::shared_ptr<Channel>> all = retiring;
    all.insert(all.end(), {current, candidate});
    std::erase_if(all, [](const auto& channel) { return !channel || channel->has_failed(); });
    return all;
  }
};

class Router final : public Network {
 public:
  Router(EventLoop& loop, ClusterKey key, rdma::Fabric* fabric)
      : loop_(loop), key_(std::move(key)), fabric_(fabric) {}

  ~Router() override {
    for (auto& [lane, routes] : routes_) {
      for (auto& [address, route] : routes) {
        for (const auto& channel : route.channels()) channel->abandon();
      }
    }
  }

  void call(const std::string& address, Lane lane, Call call, Callback<Reply> done) override {
    Routes& routes = routes_[lane];
    auto found = routes.find(address);
    if (found == routes.end()) {
      std::erase_if(routes, [now = loop_.now()](const auto& entry) {
        return entry.second.channels().empty() && !entry.second.remembers_failure(now);
      });
      found = routes.try_emplace(address).first;
    }
    Route& route = found->second;
    if (route.candidate) judge_candidate(route);
    if (!route.current || route.current->has_failed()) {
      const bool for_heartbeats = call.method == wire::Method::heartbeat ||
                                  call.method == wire::Method::roll ||
                                  call.method == wire::Method::meta_heartbeat;
      route.current = connect(address, lane, route, patience_of(call), for_heartbeats);
    } else if (route.current->misses_rdma() && !route.candidate && may_try_rdma(route)) {
      route.candidate = connect(address, lane, route, long_patience, false);
    }
    route.current->call(std::move(call), std::move(done));
  }

  void disconnect(const std::string& address) override {
    for (auto& [lane, routes] : routes_) {
      const auto found = routes.find(address);
      if (found == routes.end()) continue;
      Route& route = found->second;
      for (auto& channel : route.channels()) {
        loop_.post([channel] { channel->give_up(); });
      }
      route = {.retiring = route.channels()};
    }
  }

  bool uses_tls() const override { return has_used_tls_; }

 private:
  using Routes = std::unordered_map<std::string, Route>;

  bool may_try_rdma(const Route& route) const {
    return loop_.now() >= route.rdma_again_at && fabric_->check_usable().has_value();
  }

  // It leaves the call time to go by TCP. The first has to wait for the devices to open too.
  Duration patience_of(const Call& call) const {
    const bool is_patient = fabric_ != nullptr && (!fabric_->is_settled() ||
                                                   fabric_->options().mode == TransportMode::rdma);
    return std::min(is_patient ? long_patience : short_patience, call.timeout / 2);
  }

  std::shared_ptr<Channel> connect(const std::string& address, Lane lane, const Route& route,
                                   Duration patience, bool for_heartbeats) {
    Channel::Options options{
        .address = address, .lane = lane, .for_heartbeats = for_heartbeats, .on_tls = [this] {
          has_used_tls_ = true;
        }};
    if (fabric_ != nullptr && lane >= Lane::read) {
      const bool insists = fabric_->is_required();
      // Opening the devices may have taken all of the time, which says nothing about the peer.
      const auto on_failed = [this, address, lane, is_fair = fabric_->is_settled()](
                                 const Error& cause, bool was_connected) {
        if (is_fair || was_connected) note_failure(address, lane, cause, was_connected);
      };
      options.rdma = {.fabric = fabric_,
                      .queues = &queues_,
                      .asks = insists || may_try_rdma(route),
                      .patience = insists ? long_patience : patience,
                      .on_failed = on_failed};
    }
    auto channel = std::make_shared<Channel>(loop_, key_, std::move(options));
    channel->connect();
    return channel;
  }

  void judge_candidate(Route& route) {
    if (route.candidate->has_failed()) {
      route.candidate.reset();
      route.rdma_again_at = std::max(route.rdma_again_at, loop_.now() + first_pause);
    } else if (route.candidate->is_ready()) {
      route.current->retire();
      std::erase_if(route.retiring, [](const auto& channel) { return channel->has_failed(); });
      route.retiring.push_back(
          std::exchange(route.current, std::exchange(route.candidate, nullptr)));
    }
  }

  void note_failure(const std::string& address, Lane lane, const Error& cause, bool was_connected) {
    if (fabric_->is_required()) return;
    Route& route = routes_[lane][address];
    const bool is_repeat = route.remembers_failure(loop_.now());
    route.pause = is_repeat ? std::min(2 * route.pause, longest_pause) : first_pause;
    // Callers that were turned away together do not come back together.
    route.rdma_again_at =
        loop_.now() + route.pause - Duration(random_.below(route.pause.count() / 2));
    // One that ends is most often a server that has stopped, which its callers report.
    if ((was_connected && !is_repeat) || !fabric_->check_usable() || loop_.now() < next_warning_at_)
      return;
    next_warning_at_ = loop_.now() + warning_interval;
    log::warning("using TCP instead of RDMA to {}, for now: {}", address, cause.message);
  }

  EventLoop& loop_;
  const ClusterKey key_;
  rdma::Fabric* const fabric_;
  rdma::Queues queues_{loop_, endpoints_per_server};
  std::map<Lane, Routes> routes_;
  Random random_{unique_id()};
  TimePoint next_warning_at_;
  bool has_used_tls_ = false;
};

}  // namespace

std::unique_ptr<Network> make_tcp_network(EventLoop& loop, ClusterKey key) {
  return std::make_unique<Router>(loop, std::move(key), nullptr);
}

std::unique_ptr<Network> make_network(EventLoop& loop, ClusterKey key, rdma::Fabric& fabric) {
  const bool is_of_use = fabric.is_required() || fabric.check_usable();
  return std::make_unique<Router>(loop, std::move(key), is_of_use ? &fabric : nullptr);
}

}  // namespace spate::io
