// Takes up a server's offer of RDMA, without blocking the loop that it belongs to.
#pragma once

#include "io/rdma/fabric.h"
#include "io/rdma/message_link.h"
#include "io/rdma/ticket.h"

namespace spate::io::rdma {

class Dialer {
 public:
  struct Connection {
    std::shared_ptr<Exposure> exposure;
    std::unique_ptr<MessageLink> link;
  };

  struct Target {
    std::string server;  // Its TCP address.
    wire::Lane lane;
    std::vector<std::string> addresses;
    Ticket ticket;
  };

  // `done` runs later, unless the dialer is destroyed first, and may destroy it.
  Dialer(Fabric& fabric, Queues& queues, Target target, Duration timeout,
         Callback<Connection> done);
  Dialer(const Dialer&) = delete;
  Dialer& operator=(const Dialer&) = delete;
  ~Dialer();

 private:
  struct Mailbox;
  struct Opened;

  static Result<Opened> open(Fabric& fabric, const Target& target);
  Result<> connect(Opened opened);
  void on_greeting(const Result<std::string>& greeting);
  void finish(Result<> outcome);

  Fabric& fabric_;
  Queues& queues_;
  const Ticket ticket_;
  Callback<Connection> done_;
  const std::shared_ptr<Mailbox> mailbox_;
  std::string path_text_;
  Connection connection_;
};

}  // namespace spate::io::rdma
