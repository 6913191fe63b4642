// The server's end of a TCP connection, before and after the peer has shown the cluster key.
#pragma once

#include <atomic>
#include <deque>
#include <memory>

#include "io/cluster_key.h"
#include "io/handshake.h"
#include "io/tcp_server.h"
#include "io/tcp_stream.h"

namespace spate::io {

// Reads the handshake, then hands the socket on.
class TcpGreeter final : public TcpStream {
 public:
  struct Greeted {
    FileDescriptor socket;
    Lane lane;
    bool for_heartbeats;
    Frame proof;  // Ours, still to be sent.
  };

  // Says whether there is room for a peer that has shown the key, or else what to tell it.
  using Admit = std::function<Result<>(Lane)>;

  TcpGreeter(EventLoop& loop, const ClusterKey& key, Admit admit, Callback<Greeted> done);
  void start(FileDescriptor socket, Duration timeout);

 private:
  void on_header() override;
  void on_body(FrameBody body) override;
  void on_bulk(std::vector<Buffer>) override {}
  void on_malformed(const Error& cause) override;
  void on_closed(const Error& cause) override;

  Result<> challenge(const Buffer& message);
  Result<> check_proof(const Buffer& message);

  const ClusterKey& key_;
  const Admit admit_;
  Callback<Greeted> done_;
  Transcript transcript_;
  bool for_heartbeats_ = false;
  std::optional<Error> refusal_;
};

class TcpSession;

// The memory that the requests of one lane hold on one loop, and the sessions that wait for some.
struct LaneBudget {
  size_t used_bytes = 0;
  std::deque<std::shared_ptr<TcpSession>> waiting;
  bool admitting = false;  // Keeps one admission from nesting inside another.
};

// Reads requests for as long as there is memory for them, and sends the replies as they come.
class TcpSession final : public TcpStream {
 public:
  // The references must stay valid while the loop runs.
  TcpSession(EventLoop& loop, const TcpServer::Options& options, const Handler& handler,
             LaneBudget& budget, Task on_ended);
  void start(FileDescriptor socket, Frame proof);

  // These two are thread-safe. A session that is busy or closed is idle since TimePoint::max().
  TimePoint idle_since() const { return idle_since_; }
  void close_if_still_idle();

 private:
  void on_header() override;
  void on_body(FrameBody body) override;
  void on_bulk(std::vector<Buffer> filled) override;
  void on_malformed(const Error& cause) override;
  void on_closed(const Error& cause) override;

  std::shared_ptr<TcpSession> self();
  void ask_for_memory();
  void admit_waiting();
  void release(size_t bytes);
  void answer(uint64_t call_id, size_t cost_bytes, const Result<Reply>& reply);

  const TcpServer::Options& options_;
  const Handler& handler_;
  LaneBudget& budget_;
  Task on_ended_;
  Peer peer_;
  size_t unanswered_ = 0;
  std::atomic<TimePoint> idle_since_ = TimePoint::max();
  Buffer message_;
  size_t next_cost_bytes_ = 0;  // Of the request whose header has come.
  bool over_own_share_ = false;
  bool was_kept_waiting_ = false;
  // What this session holds of the budget, and the part of that which ends with the connection:
  // all but the requests that a handler has.
  size_t held_bytes_ = 0;
  size_t in_transit_bytes_ = 0;
};

}  // namespace spate::io
