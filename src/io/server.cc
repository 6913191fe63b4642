#include "io/server.h"

#include <sys/socket.h>

#include <climits>
#include <map>

#include "base/fork.h"
#include "base/log.h"
#include "io/asio.h"
#include "io/server_session.h"
#include "io/session_roll.h"

namespace spate::io {
namespace {

using asio::ip::tcp;

// Past this many connections that have not authenticated, new ones wait in the kernel's backlog.
constexpr size_t max_greeters = 4096;
// So that a crowd at the door cannot keep the loop from those who are already in.
constexpr int max_accepts_per_turn = 32;
constexpr Duration accept_pause = 20ms;
// The kernel lowers it to net.core.somaxconn.
constexpr int listen_backlog = INT_MAX;
constexpr Duration refusal_log_interval = 1s;
constexpr size_t endpoints_per_queue = 64;

Result<tcp::acceptor> bind_acceptor(EventLoop& loop, const Address& address) {
  std::error_code error;
  const auto found =
      tcp::resolver(loop.context()).resolve(address.host, std::to_string(address.port), error);
  if (error) return fail(EINVAL, "cannot listen on {}: {}", address.text(), error.message());
  const tcp::endpoint endpoint = *found.begin();

  FileDescriptor listener(open_private_socket(endpoint.protocol().family(), SOCK_NONBLOCK));
  const int on = 1;
  if (!listener.valid() ||
      setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(listener.get(), endpoint.data(), endpoint.size()) != 0 ||
      ::listen(listener.get(), listen_backlog) != 0) {
    const int code = errno;
    return fail(code, "cannot listen on {}: {}{}", address.text(), error_text(code),
                code == EADDRINUSE ? "; stop what holds the port, or choose another" : "");
  }
  return tcp::acceptor(loop.context(), endpoint.protocol(), listener.release());
}

class Acceptor final : public Server {
 public:
  Acceptor(EventLoop& loop, ClusterKey key, Options options, tcp::acceptor acceptor)
      : loop_(loop),
        key_(std::move(key)),
        options_(std::move(options)),
        acceptor_(std::move(acceptor)),
        address_{options_.listen.host, acceptor_.local_endpoint().port()},
        is_local_(acceptor_.local_endpoint().address().is_loopback()),
        sessions_(options_.max_connections) {}

  Result<> offer_rdma(rdma::Fabric& fabric) override {
    SPATE_TRY(fabric.devices());
    rdma_ = SPATE_TRY(loop_.run([&] { return rdma::Listener::listen(loop_, fabric, is_local()); }));
    return {};
  }

  void serve(LoopChooser choose_loop, Handler handler) override {
    choose_loop_ = std::move(choose_loop);
    handler_ = std::move(handler);
    loop_.post([this] { accept(); });
  }

  Address address() const override { return address_; }
  bool is_local() const override { return is_local_; }
  const Traffic& traffic() const override { return data_traffic_; }
  wire::TransportReportT transport() const override {
    return rdma_ ? rdma_->report() : wire::TransportReportT();
  }

 private:
  void accept() {
    for (int tries = 0; greeters_ < max_greeters && sessions_.make_room(greeters_, loop_.now());
         ++tries) {
      if (tries == max_accepts_per_turn) return loop_.post([this] { accept(); });
      tcp::endpoint peer;
      auto peer_size = static_cast<socklen_t>(peer.capacity());
      FileDescriptor socket(
          accept_private_socket(acceptor_.native_handle(), peer.data(), &peer_size));
      if (socket.valid()) {
        greet(std::move(socket), {peer.address().to_string(), peer.port()});
      } else if (errno == EAGAIN) {
        return acceptor_.async_wait(tcp::acceptor::wait_read, [this](std::error_code cancelled) {
          if (!cancelled) accept();
        });
      } else if (errno != ECONNABORTED && errno != EINTR) {
        log_refusal("a connection", {errno, error_text(errno)});
        break;
      }
    }
    loop_.post_after(accept_pause, [this] { accept(); });
  }

  void greet(FileDescriptor socket, Address peer) {
    ++greeters_;
    const auto done = [this, peer = std::move(peer)](Result<Greeter::Greeted> greeted) {
      --greeters_;
      if (greeted) return start_session(*std::move(greeted));
      if (greeted.error().code != ENOTCONN) log_refusal(peer.text(), greeted.error());
    };
    std::make_shared<Greeter>(loop_, key_, std::bind_front(&SessionRoll::admit, &sessions_), done)
        ->start(std::move(socket), options_.stall_timeout);
  }

  void start_session(Greeter::Greeted greeted) {
    const Lane lane = greeted.transcript.lane;
    EventLoop& loop = greeted.for_heartbeats && options_.heartbeat_loop != nullptr
                          ? *options_.heartbeat_loop
                          : choose_loop_(lane);
    auto session = std::make_shared<ServerSession>(
        loop, options_, handler_, budgets_[{&loop, lane}],
        lane >= Lane::read ? data_traffic_ : other_traffic_, [this] { sessions_.note_ended(); });
    sessions_.add(session, greeted);
    wire::ProofT proof;
    proof.mac = key_.sign(greeted.transcript.signed_by("server"));
    if (rdma_ && greeted.asks_for_rdma) {
      proof.rdma =
          std::make_unique<wire::RdmaOfferT>(make_offer(greeted.transcript, session, loop));
    }
    loop.post([session = std::move(session), socket = std::move(greeted.socket),
               frame = *reply_frame(0, {.message = wire::encode(proof)})]() mutable {
      session->start(std::move(socket), std::move(frame));
    });
  }

  wire::RdmaOfferT make_offer(const Transcript& transcript, std::weak_ptr<ServerSession> session,
                              EventLoop& loop) {
    rdma::Queues& queues = queues_.try_emplace(&loop, loop, endpoints_per_queue).first->second;
    wire::RdmaOfferT offer = rdma_->offer(
        key_, transcript, options_.stall_timeout,
        [session = std::move(session), &queues](rdma::Knock knock, rdma::Ticket ticket) {
          if (const auto alive = session.lock())
            alive->let_in(std::move(knock), std::move(ticket), queues);
        });
    if (data_traffic_.rdma_connections >= options_.max_rdma_connections) offer.addresses.clear();
    return offer;
  }

  void log_refusal(std::string_view peer, const Error& cause) {
    if (loop_.now() < last_refusal_log_ + refusal_log_interval) return;
    last_refusal_log_ = loop_.now();
    log::warning("refused {}: {}", peer, cause.message);
  }

  EventLoop& loop_;
  const ClusterKey key_;
  const Options options_;
  tcp::acceptor acceptor_;
  const Address address_;
  const bool is_local_;
  LoopChooser choose_loop_;
  Handler handler_;
  size_t greeters_ = 0;
  TimePoint last_refusal_log_;
  std::map<std::pair<EventLoop*, Lane>, LaneBudget> budgets_;
  Traffic data_traffic_;
  Traffic other_traffic_;  // Not reported.
  std::unique_ptr<rdma::Listener> rdma_;
  std::map<EventLoop*, rdma::Queues> queues_;
  SessionRoll sessions_;
};

}  // namespace

Result<std::unique_ptr<Server>> Server::listen(EventLoop& loop, ClusterKey key, Options options) {
  tcp::acceptor acceptor = SPATE_TRY(bind_acceptor(loop, options.listen));
  return std::make_unique<Acceptor>(loop, std::move(key), std::move(options), std::move(acceptor));
}

}  // namespace spate::io
