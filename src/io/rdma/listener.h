// Listens on each of a server's devices, and lets in only those who show a ticket that it has
// issued. It belongs to the loop that accepts.
#pragma once

#include "io/rdma/fabric.h"
#include "io/rdma/message_link.h"
#include "io/rdma/pinned_pool.h"
#include "io/rdma/ticket.h"
#include "wire/cluster_generated.h"

namespace spate::io::rdma {

// A request for a connection. It may pass to another loop, and is refused if it is dropped.
struct Knock {
  std::shared_ptr<fid_ep> endpoint;
  std::shared_ptr<PinnedPool> pool;
  std::shared_ptr<void> place;  // Among those that wait to be accepted.

  // At most once.
  Result<std::unique_ptr<MessageLink>> accept(Queues& queues, const Ticket& ticket);
};

class Listener {
 public:
  using OnKnock = std::move_only_function<void(Knock, Ticket)>;

  // With `is_local` the server is on loopback. Call it on `loop`, once the fabric's devices are
  // open.
  static Result<std::unique_ptr<Listener>> listen(EventLoop& loop, Fabric& fabric, bool is_local);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  // Issues a ticket that is good once, and for `lifetime`.
  wire::RdmaOfferT offer(const ClusterKey& key, const Transcript& transcript, Duration lifetime,
                         OnKnock on_knock);

  // Thread-safe.
  wire::TransportReportT report() const;

 private:
  struct Door {
    std::shared_ptr<EventQueue> events;
    std::shared_ptr<fid_pep> handle;
    std::shared_ptr<PinnedPool> pool;
    std::string address;
  };
  struct Expected {
    Ticket ticket;
    OnKnock on_knock;
  };

  Listener(EventLoop& loop, TransportOptions options) : loop_(loop), options_(std::move(options)) {}

  Result<> open_door(const Device& device);
  void refuse(const Door& door, fi_info& request) const;
  void on_event(size_t door_index, Result<EventQueue::Event> event);
  void keep_sweeping();

  EventLoop& loop_;
  const TransportOptions options_;
  std::vector<Door> doors_;
  std::unordered_map<uint64_t, Expected> expected_;
  uint64_t last_ticket_ = 0;
  const std::shared_ptr<void> places_ = std::make_shared<char>();
  std::string start_problem_;  // Of a device that was left out.
};

}  // namespace spate::io::rdma
