// One connection that sends frames, and receives bytes straight into the memory named for them. It
// starts on a TCP socket, and may go on by TLS or RDMA. It belongs to one EventLoop, and keeps
// itself alive while it waits for its link.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "base/files.h"
#include "io/event_loop.h"
#include "io/frame.h"
#include "io/link.h"
#include "io/page_loans.h"

namespace spate::io {

namespace rdma {
class MessageLink;
}
class TcpLink;
enum class TlsSide;

class FrameStream : public std::enable_shared_from_this<FrameStream> {
 public:
  virtual ~FrameStream();

  // Drops the link and every buffer, and tells nobody. May be repeated.
  void abandon();

 protected:
  // With a `stall_timeout`, closes if the peer stops that long in the middle of a frame.
  explicit FrameStream(EventLoop& loop, Duration stall_timeout = {});

  void attach(FileDescriptor socket);
  // Gives up the socket, with nothing left to send or receive.
  FileDescriptor detach();
  // Goes on by TLS, with nothing being sent or received until `then` runs. Closes if that fails.
  void start_tls(TlsSide side, std::string secret, Task then);
  // Goes on by `link`, with nothing being sent or received. The socket stays, as its lifeline.
  void hand_over(std::unique_ptr<rdma::MessageLink> link);
  // Null before that, and once closed.
  rdma::MessageLink* rdma_link() const { return rdma_link_; }
  bool is_open() const { return link_ != nullptr; }
  bool has_peer_left() const { return link_->has_peer_left(); }
  // abandon(), then on_closed(), unless already closed.
  void close(const Error& cause);

  // Each receives the next part of a frame, then calls its hook. One at a time; until the next is
  // asked for, nothing is read, which is how back-pressure reaches the peer.
  void receive_header(size_t message_limit_bytes);
  void receive_body();
  void receive_bulk(std::vector<Buffer> into);
  // The header last received.
  const FrameHeader& header() const { return header_; }

  // Frames queued in one turn of the loop go out in one system call. Returns the position in the
  // stream at which this one ends. With a `call_id`, large pooled pieces are lent to the socket,
  // and held until on_taken().
  uint64_t send(Frame frame, Task on_sent = nullptr, uint64_t call_id = 0);
  void on_taken(uint64_t call_id) { loans_.repay(call_id); }
  uint64_t sent_bytes() const { return sent_bytes_; }
  bool is_sending() const { return !outgoing_.empty(); }

  // Starts the stall timeout, if there is one, for a one-sided transfer.
  void watch_for_stall();

  // Tells the peer why it is being dropped, and closes once that has had time to arrive.
  void refuse(const Error& cause);

  virtual void on_header() = 0;
  virtual void on_body(FrameBody body) = 0;
  virtual void on_bulk(std::vector<Buffer> filled) = 0;
  // The peer sent something that is no frame. Nothing more is received.
  virtual void on_malformed(const Error& cause) = 0;
  virtual void on_closed(const Error& cause) = 0;
  // For dropping whatever else must not outlive the link.
  virtual void on_abandoned() {}

  EventLoop& loop() const { return loop_; }

 private:
  enum class Part { none, header, body, bulk, discarded };
  struct Outgoing {
    Buffer bytes;
    bool lent;
  };

  void expect(Part part);
  void pump();
  bool fill_from_staging();
  size_t advance_destinations(size_t count);
  bool read_link();
  void deliver();
  void wait_until_readable();
  void flush();
  void advance_outgoing(size_t count);
  bool is_inside_frame() const;
  uint64_t moved_bytes() const;

  EventLoop& loop_;
  const Duration stall_timeout_;
  std::unique_ptr<Link> link_;
  // The same, if it is one of these.
  TcpLink* tcp_link_ = nullptr;
  rdma::MessageLink* rdma_link_ = nullptr;
  bool is_shaking_hands_ = false;

  FrameHeader header_;
  size_t message_limit_bytes_ = 0;
  Part expected_ = Part::none;
  std::vector<Buffer> destinations_;
  size_t destination_ = 0;   // The first that is not full,
  size_t filled_bytes_ = 0;  // and how much it has.
  // Takes what arrives past the destinations, so that a run of small frames costs one read. An
  // idle stream has none.
  Buffer staging_;
  std::span<std::byte> staged_;
  uint64_t received_bytes_ = 0;
  bool pumping_ = false;
  bool may_be_readable_ = false;

  std::deque<Outgoing> outgoing_;
  PageLoans loans_;
  std::deque<std::pair<uint64_t, Task>> sent_hooks_;
  uint64_t queued_bytes_ = 0;
  uint64_t sent_bytes_ = 0;
  bool flush_pending_ = false;
  bool watching_stall_ = false;
};

}  // namespace spate::io
