// The server's end of an authenticated connection. server_session.cc has the requests and their
// memory, and server_session_rdma.cc what a connection by RDMA adds.
#pragma once

#include <atomic>
#include <deque>
#include <memory>

#include "io/frame_stream.h"
#include "io/rdma/listener.h"
#include "io/server.h"

namespace spate::io {

class ServerSession;

// The memory that the requests of one lane hold on one loop, and the sessions that wait for some.
struct LaneBudget {
  size_t used_bytes = 0;
  std::deque<std::shared_ptr<ServerSession>> waiting;
  bool admitting = false;  // Keeps one admission from nesting inside another.
};

// Reads requests for as long as there is memory for them, and sends the replies as they come.
class ServerSession final : public FrameStream {
 public:
  // The references must stay valid while the loop runs.
  ServerSession(EventLoop& loop, const Server::Options& options, const Handler& handler,
                LaneBudget& budget, Traffic& traffic, Meter meter,
                std::shared_ptr<const wire::TokenT> token, Task on_ended);
  // Goes on by TLS after the proof, if there is a secret for that.
  void start(FileDescriptor socket, Frame proof, std::string tls_secret);

  // These three are thread-safe. A session that is busy or closed is idle since TimePoint::max().
  TimePoint idle_since() const { return idle_since_; }
  void close_if_still_idle();
  // Accepts the RDMA connection that the peer may then hand over to. `queues` are the loop's.
  void let_in(rdma::Knock knock, rdma::Ticket ticket, rdma::Queues& queues);

 private:
  // What is needed to answer a request.
  struct Duty {
    uint64_t call_id = 0;
    size_t cost_bytes = 0;
    std::shared_ptr<const wire::MemoryOfferT> offer;
    wire::Method method{};
    uint32_t payload_bytes = 0;
    TimePoint began_at;
  };
  struct Arrival {
    Request request;
    Duty duty;
    bool is_whole = true;
  };

  void on_header() override;
  void on_body(FrameBody body) override;
  void on_bulk(std::vector<Buffer> filled) override;
  void on_malformed(const Error& cause) override;
  void on_closed(const Error& cause) override;
  void on_abandoned() override;

  std::shared_ptr<ServerSession> self();
  void ask_for_memory();
  void admit_waiting();
  void release(size_t bytes);
  void serve(Arrival arrival);
  void answer(const Duty& duty, Result<Reply> reply);
  void send_answer(Frame frame, uint64_t call_id, size_t cost_bytes);
  void count_carried(size_t bytes);

  Result<> take_handover();
  Result<> take_offer(const Buffer& message);
  Result<> check_offer() const;
  void queue_arrival(Arrival arrival);
  void serve_arrivals();
  bool push(const Duty& duty, const Reply& reply, size_t cost_bytes);
  void transfer(std::vector<rdma::Operation> operations, std::atomic<uint64_t>& counter,
                bool is_zero_copy, Task then);

  const Server::Options& options_;
  const Handler& handler_;
  LaneBudget& budget_;
  Traffic& traffic_;
  const Meter meter_;
  Task on_ended_;
  Peer peer_;
  size_t unanswered_ = 0;
  std::atomic<TimePoint> idle_since_ = TimePoint::max();
  Buffer message_;
  // Of the request whose header has come.
  size_t next_cost_bytes_ = 0;
  TimePoint next_began_at_;
  bool over_own_share_ = false;
  bool was_kept_waiting_ = false;
  // What this session holds of the budget, and the part of that which ends with the connection:
  // all but the requests that a handler has.
  size_t held_bytes_ = 0;
  size_t in_transit_bytes_ = 0;

  bool may_hand_over_ = true;  // Until the first frame.
  std::unique_ptr<rdma::MessageLink> accepted_;
  std::shared_ptr<rdma::PinnedPool> pool_;  // Of the device of that.
  bool is_rdma_ = false;
  Duty offered_;  // For the request that comes next.
  // Those whose payloads are being pulled, and those behind them: a handler gets requests in order.
  std::deque<Arrival> arrivals_;
};

}  // namespace spate::io
