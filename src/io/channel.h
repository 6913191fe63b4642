// The caller's end of one connection, and the calls on it. After it has failed, another takes its
// place. channel_opening.cc has the handshake, and channel.cc the calls.
#pragma once

#include <map>
#include <optional>

#include "io/cluster_key.h"
#include "io/frame_stream.h"
#include "io/handshake.h"
#include "io/rdma/dialer.h"

namespace spate::io {

class Channel final : public FrameStream {
 public:
  struct RdmaOptions {
    rdma::Fabric* fabric;
    rdma::Queues* queues;
    bool asks;
    Duration patience;
    // RDMA could not be set up, or was and has broken.
    std::function<void(const Error&, bool was_connected)> on_failed;
  };

  struct Options {
    std::string address;
    Lane lane;
    bool for_heartbeats = false;
    // Told when the server has proved that TLS is to follow. May be empty.
    std::function<void()> on_tls;
    std::optional<RdmaOptions> rdma;
  };

  Channel(EventLoop& loop, const ClusterKey& key, Options options);

  void connect();
  void call(Call call, Callback<Reply> done);
  // Fails its calls now.
  void give_up();
  // Closes once its calls have ended.
  void retire();

  bool is_ready() const { return state_ == State::ready; }
  bool has_failed() const { return state_ == State::failed; }
  // Whether it uses TCP, where another channel might get RDMA.
  bool misses_rdma() const { return misses_rdma_ && is_ready(); }

 private:
  enum class State { greeting, proving, securing, dialing, ready, failed };

  struct Pending {
    Frame unsent;
    uint64_t end_position = 0;
    std::vector<Buffer> landing;
    std::unique_ptr<rdma::Offer> offer;
    Callback<Reply> done;
    TimePoint started;
    Duration timeout;
  };
  using Calls = std::map<uint64_t, Pending>;

  std::shared_ptr<Channel> self() { return std::static_pointer_cast<Channel>(shared_from_this()); }

  void send_handshake(wire::Method method, Buffer message);
  Result<> continue_handshake(const Buffer& message);
  Result<> answer(const wire::ChallengeT& challenge);
  Result<> consider(const wire::RdmaOfferT* offer);
  void on_dialed(Result<rdma::Dialer::Connection> connection);
  Result<> do_without_rdma(const Error& cause);
  void become_ready();

  void receive_next();
  void send_backlog();
  bool offer_memory(uint64_t id, Pending& pending);
  void withdraw(std::unique_ptr<rdma::Offer> offer);
  void on_header() override;
  void on_body(FrameBody body) override;
  void on_bulk(std::vector<Buffer> filled) override;
  void on_malformed(const Error& cause) override;
  void on_closed(const Error& cause) override;
  void on_abandoned() override;
  void finish(Calls::iterator call, Result<Reply> result);
  void close_if_retired();
  void watch_for_life();
  void check_timeouts_in(Duration delay);
  void expire_calls();

  const ClusterKey& key_;
  const Options options_;
  Transcript transcript_;
  State state_ = State::greeting;
  bool is_retired_ = false;

  bool misses_rdma_ = false;
  std::unique_ptr<rdma::Dialer> dialer_;
  std::unique_ptr<rdma::MessageLink> dialed_;  // Until the handover has been sent.
  std::shared_ptr<rdma::Exposure> exposure_;   // From then on.
  bool is_watched_ = false;
  unsigned silent_beats_ = 0;
  unsigned idle_beats_ = 0;
  size_t staged_bytes_ = 0;
  // Of calls that have timed out. The server may still write to these, until it replies.
  std::map<uint64_t, std::unique_ptr<rdma::Offer>> lapsed_offers_;

  Calls calls_;
  uint64_t last_call_id_ = 0;
  uint64_t last_sent_id_ = 0;
  uint64_t arriving_call_id_ = 0;
  Buffer arriving_message_;
  TimePoint heard_at_;
  TimePoint oldest_answered_at_;
  TimePoint next_check_at_ = TimePoint::max();
};

}  // namespace spate::io
