// The queues through which libfabric tells one EventLoop of connections and of finished operations.
// The loop sleeps on their descriptors. Everything here belongs to that loop.
//
// A subscriber's callback must not unsubscribe.
#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "io/event_loop.h"
#include "io/rdma/domain.h"

namespace spate::io::rdma {

// The most operations that one endpoint has with the device at a time.
inline constexpr size_t max_receives = 11;
inline constexpr size_t max_transmits = 64;

class WatchedQueue : public std::enable_shared_from_this<WatchedQueue> {
 public:
  virtual ~WatchedQueue();

 protected:
  WatchedQueue(EventLoop& loop, std::shared_ptr<fid_fabric> fabric);
  Result<> watch(fid* queue);
  // Handles some of what is there. It is called again for the rest.
  virtual void drain() = 0;

 private:
  struct Descriptor;
  void poll();

  EventLoop& loop_;
  const std::shared_ptr<fid_fabric> fabric_;
  fid* queue_ = nullptr;
  std::unique_ptr<Descriptor> descriptor_;
};

class EventQueue final : public WatchedQueue {
 public:
  struct Event {
    uint32_t kind;  // FI_CONNREQ, FI_CONNECTED or FI_SHUTDOWN.
    Info request;
    std::string greeting;  // A device may pad it.
  };
  using Subscriber = std::function<void(Result<Event>)>;

  static Result<std::shared_ptr<EventQueue>> open(EventLoop& loop, const Device& device);

  const std::shared_ptr<fid_eq>& handle() const { return handle_; }
  void subscribe(const fid* object, Subscriber subscriber);
  void unsubscribe(const fid* object) { subscribers_.erase(object); }

 private:
  using WatchedQueue::WatchedQueue;
  void drain() override;
  void tell(const fid* object, Result<Event> event);

  const Library* library_ = nullptr;
  std::shared_ptr<fid_eq> handle_;
  std::unordered_map<const fid*, Subscriber> subscribers_;
};

// An operation's context is a number, not a pointer, since it may complete after its endpoint is
// gone.
class CompletionQueue final : public WatchedQueue {
 public:
  // Gets the bytes received, if the operation was a receive.
  using Subscriber = std::function<void(size_t operation, Result<size_t>)>;

  static Result<std::shared_ptr<CompletionQueue>> open(EventLoop& loop, const Domain& domain,
                                                       size_t max_endpoints);

  const std::shared_ptr<fid_cq>& handle() const { return handle_; }
  size_t endpoints() const { return subscribers_.size(); }
  uint64_t subscribe(Subscriber subscriber);
  void unsubscribe(uint64_t subscription) { subscribers_.erase(subscription); }
  // `operation` is below max_receives + max_transmits.
  static void* context_for(uint64_t subscription, size_t operation);

 private:
  using WatchedQueue::WatchedQueue;
  void drain() override;
  void tell(void* context, Result<size_t> outcome);

  std::shared_ptr<fid_cq> handle_;
  std::unordered_map<uint64_t, Subscriber> subscribers_;
  uint64_t last_subscription_ = 0;
};

// Shares a loop's queues among its endpoints, since each queue takes several descriptors.
class Queues {
 public:
  Queues(EventLoop& loop, size_t endpoints_per_queue)
      : loop_(loop), endpoints_per_queue_(endpoints_per_queue) {}

  EventLoop& loop() const { return loop_; }
  Result<std::shared_ptr<EventQueue>> events(const Device& device);
  // One that has room for another endpoint.
  Result<std::shared_ptr<CompletionQueue>> completions(const Domain& domain);

 private:
  EventLoop& loop_;
  const size_t endpoints_per_queue_;
  std::map<const fid_fabric*, std::weak_ptr<EventQueue>> events_;
  std::multimap<const fid_domain*, std::weak_ptr<CompletionQueue>> completions_;
};

}  // namespace spate::io::rdma
