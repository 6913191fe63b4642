// A byte stream over an RDMA connection's sends and receives, with one-sided transfers beside it.
//
// Each end may send as many messages as it has credits, and gets a credit back once the other has
// consumed a message. So no message ever finds the receiver unready, and a receiver that stops
// reading stops the sender, as with TCP.
#pragma once

#include <list>

#include "io/link.h"
#include "io/rdma/endpoint.h"

namespace spate::io::rdma {

class MessageLink final : public Link {
 public:
  static Result<std::unique_ptr<MessageLink>> make(Queues& queues, const Domain& domain,
                                                   std::shared_ptr<fid_ep> handle);

  // `done` gets the peer's greeting, later, unless the link is destroyed first.
  Result<> connect(const fi_info& path, std::string_view greeting, Callback<std::string> done);
  Result<> accept(std::string_view greeting) { return endpoint_->accept(greeting); }

  // The link breaks as soon as `lifeline` does. A device is slow to tell that a peer has died, and
  // does not tell at all while a child of the peer lives on.
  void hang_on(std::unique_ptr<Link> lifeline);

  // Whether anything has come since the last call. If not, asks the peer for a sign of life, which
  // it gives even while it is not reading.
  bool check_for_life();

  // `task` runs later, unless the link is destroyed first.
  void when_broken(Task task);

  // Reads or writes, at least one. `done` runs later, unless the link is destroyed first.
  void transfer(std::vector<Operation> operations, Callback<> done);
  bool is_transferring() const { return !transfers_.empty(); }
  uint64_t transferred_bytes() const { return transferred_bytes_; }

  Result<size_t> receive(std::span<iovec> into) override;
  Result<size_t> send(std::span<iovec> pieces, bool more) override;
  void when_readable(Task task) override;
  void when_writable(Task task) override;
  bool has_peer_left() const override { return fault_.has_value(); }

 private:
  struct Arrival {
    Buffer slot;
    std::span<std::byte> unread;
  };
  struct Transfer {
    size_t operations_left;
    Callback<> done;
  };

  explicit MessageLink(EventLoop& loop) : loop_(loop) {}

  bool can_send() const { return credits_ > 0 && !free_slots_.empty(); }
  void expect_message(const Buffer& slot);
  void on_message(const Buffer& slot, size_t size);
  void send_message(uint32_t prefix, size_t data_bytes);
  void send_signals();
  void watch_lifeline();
  void wake_waiters();
  void on_broken(const Error& cause);

  EventLoop& loop_;
  Registration slots_;
  std::vector<Buffer> free_slots_;  // For sending.
  std::deque<Arrival> arrivals_;
  uint32_t credits_ = 0;
  uint32_t credits_owed_ = 0;
  uint32_t unsent_signal_ = 0;
  bool has_heard_ = false;
  bool is_pong_due_ = false;
  std::list<Transfer> transfers_;
  uint64_t transferred_bytes_ = 0;
  std::optional<Error> fault_;
  Callback<std::string> on_connected_;
  Task on_readable_;
  Task on_writable_;
  Task on_broken_;
  std::shared_ptr<Link> lifeline_;
  std::unique_ptr<Endpoint> endpoint_;  // Last, so that it is closed first.
};

}  // namespace spate::io::rdma
