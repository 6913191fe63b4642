#include "io/server.h"

#include <sys/socket.h>

#include <map>

#include "base/fork.h"
#include "base/log.h"
#include "io/asio.h"
#include "io/server_session.h"
#include "io/session_roll.h"
#include "io/tcp_listen.h"

namespace spate::io {
namespace {

using asio::ip::tcp;

// Past this many connections that have not authenticated, new ones wait in the kernel's backlog.
constexpr size_t max_greeters = 4096;
// So that a crowd at the door cannot keep the loop from those who are already in.
constexpr int max_accepts_per_turn = 32;
constexpr Duration accept_pause = 20ms;
constexpr size_t max_program_name_bytes = 32;
constexpr Duration refusal_log_interval = 1s;
constexpr size_t endpoints_per_queue = 64;

class Acceptor final : public Server {
 public:
  Acceptor(EventLoop& loop, ClusterKey key, Options options, ListeningSocket listener)
      : loop_(loop),
        key_(std::move(key)),
        options_(std::move(options)),
        acceptor_(loop.context(), listener.is_ipv6 ? tcp::v6() : tcp::v4(),
                  listener.socket.release()),
        address_(std::move(listener.address)),
        is_local_(listener.is_loopback),
        sessions_(options_.max_connections) {}

  Result<> offer_rdma(rdma::Fabric& fabric) override {
    SPATE_TRY(fabric.devices());
    rdma_ = SPATE_TRY(loop_.run([&] { return rdma::Listener::listen(loop_, fabric, is_local()); }));
    return {};
  }

  void serve(LoopChooser choose_loop, Handler handler) override {
    choose_loop_ = std::move(choose_loop);
    handler_ = [this, handler = std::move(handler)](Request request, Callback<Reply> done) {
      if (const wire::TokenT* token = request.token()) {
        if (const Result<> valid = options_.check_token(*token); !valid) {
          return done(fail(valid.error()));
        }
      } else if (request.method == wire::Method::meters) {
        return done(make_reply(read_meters(request.message)));
      }
      handler(std::move(request), std::move(done));
    };
    loop_.post([this] { accept(); });
  }

  Address address() const override { return address_; }
  bool is_local() const override { return is_local_; }
  const Traffic& traffic() const override { return data_traffic_; }
  wire::TransportReportT transport() const override {
    wire::TransportReportT report = rdma_ ? rdma_->report() : wire::TransportReportT();
    report.requires_tls = key_.requires_tls();
    return report;
  }
  Meters& meters() override { return meters_; }

 private:
  Result<wire::MetersReplyT> read_meters(const Buffer& message) {
    return meters_.read(SPATE_TRY(wire::decode<wire::MetersRequestT>(message.span())).with_clients);
  }

  Result<> admit(Lane lane, const wire::TokenT* token) {
    if (token != nullptr) {
      if (!options_.check_token) return fail(EPERM, "it needs the cluster's key, not a token");
      SPATE_TRY(options_.check_token(*token));
    }
    return sessions_.admit(lane);
  }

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
      if (greeted) return start_session(*std::move(greeted), peer.host);
      if (!is_transient(greeted.error())) meters_.count_refusal();
      if (greeted.error().code != ENOTCONN) log_refusal(peer.text(), greeted.error());
    };
    std::make_shared<Greeter>(loop_, key_, std::bind_front(&Acceptor::admit, this), done)
        ->start(std::move(socket), options_.stall_timeout);
  }

  void start_session(Greeter::Greeted greeted, const std::string& host) {
    const Transcript& transcript = greeted.transcript;
    const wire::HelloT& hello = greeted.hello;
    EventLoop& loop = hello.heartbeats && options_.heartbeat_loop != nullptr
                          ? *options_.heartbeat_loop
                          : choose_loop_(hello.lane);
    auto session = std::make_shared<ServerSession>(
        loop, options_, handler_, budgets_[{&loop, hello.lane}],
        hello.lane >= Lane::read ? data_traffic_ : other_traffic_,
        meters_.meter_for(loop, {host, hello.pid, hello.program.substr(0, max_program_name_bytes),
                                 greeted.token ? greeted.token->name : ""}),
        greeted.token, [this] { sessions_.note_ended(); });
    sessions_.add(session, greeted);
    wire::ProofT proof;
    proof.mac = greeted.key.sign(transcript.signed_by("server"));
    if (rdma_ && hello.rdma && !transcript.has_tls) {
      proof.rdma = std::make_unique<wire::RdmaOfferT>(make_offer(greeted, session, loop));
    }
    loop.post([session = std::move(session), socket = std::move(greeted.socket),
               frame = *reply_frame(0, {.message = wire::encode(proof)}),
               secret = transcript.has_tls ? greeted.key.sign(transcript.signed_by("secret"))
                                           : ""]() mutable {
      session->start(std::move(socket), std::move(frame), std::move(secret));
    });
  }

  wire::RdmaOfferT make_offer(const Greeter::Greeted& greeted, std::weak_ptr<ServerSession> session,
                              EventLoop& loop) {
    rdma::Queues& queues = queues_.try_emplace(&loop, loop, endpoints_per_queue).first->second;
    wire::RdmaOfferT offer = rdma_->offer(
        greeted.key, greeted.transcript, options_.stall_timeout,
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
  Meters meters_;
  Traffic data_traffic_;
  Traffic other_traffic_;  // Not reported.
  std::unique_ptr<rdma::Listener> rdma_;
  std::map<EventLoop*, rdma::Queues> queues_;
  SessionRoll sessions_;
};

}  // namespace

Result<std::unique_ptr<Server>> Server::listen(EventLoop& loop, ClusterKey key, Options options) {
  ListeningSocket listener = SPATE_TRY(tcp_listen(options.listen));
  return std::make_unique<Acceptor>(loop, std::move(key), std::move(options), std::move(listener));
}

}  // namespace spate::io
