// One end of an RDMA connection, and the operations that it has with the device. It belongs to one
// EventLoop. Once it is destroyed, neither it nor its peer can touch any memory through it.
#pragma once

#include <deque>
#include <optional>

#include "base/buffer.h"
#include "io/rdma/queues.h"

namespace spate::io::rdma {

struct Operation {
  enum class Kind { receive, send, read, write };

  Kind kind{};
  Buffer local;
  std::shared_ptr<fid_mr> region;  // That `local` lies in.
  wire::Window remote;             // For a read or a write.
  // Gets the bytes received. It is not called if the connection breaks.
  std::move_only_function<void(size_t)> done;
};

// For a connection to make or to accept, as `info` describes it. The former may block for seconds.
Result<std::shared_ptr<fid_ep>> open_endpoint(const Domain& domain, fi_info& info);

class Endpoint {
 public:
  // Neither these nor an operation's `done` may destroy the endpoint.
  struct Hooks {
    std::function<void(std::string greeting)> on_connected;
    std::function<void(const Error&)> on_broken;  // Once, and last.
  };

  // `handle` must have no other owner.
  static Result<std::unique_ptr<Endpoint>> make(Queues& queues, const Domain& domain,
                                                std::shared_ptr<fid_ep> handle, Hooks hooks);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  // A greeting has at most 48 bytes.
  Result<> connect(const fi_info& path, std::string_view greeting);
  Result<> accept(std::string_view greeting);

  // At most max_receives receives at a time. The others start in order, as there is room.
  void submit(Operation operation);

 private:
  Endpoint(EventLoop& loop, Hooks hooks) : loop_(loop), hooks_(std::move(hooks)) {}

  ssize_t start(Operation& operation);
  void start_waiting();
  void on_event(Result<EventQueue::Event> event);
  void on_completion(size_t index, const Result<size_t>& outcome);
  void fall(const Error& cause);

  EventLoop& loop_;
  const Hooks hooks_;
  std::shared_ptr<EventQueue> events_;
  std::shared_ptr<CompletionQueue> completions_;
  uint64_t subscription_ = 0;
  std::shared_ptr<fid_ep> handle_;
  bool is_connected_ = false;
  bool is_broken_ = false;
  std::vector<std::optional<Operation>> started_;
  std::vector<size_t> vacant_;  // In `started_`.
  size_t transmits_ = 0;
  std::deque<Operation> waiting_;
  std::shared_ptr<Endpoint*> retry_;  // Set while a timer is to start those waiting.
};

}  // namespace spate::io::rdma
