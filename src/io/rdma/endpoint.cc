#include "io/rdma/endpoint.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

namespace spate::io::rdma {

Result<std::shared_ptr<fid_ep>> open_endpoint(const Domain& domain, fi_info& info) {
  info.rx_attr->size = max_receives;
  info.tx_attr->size = max_transmits;
  info.rx_attr->iov_limit = info.tx_attr->iov_limit = 1;
  fid_ep* opened = nullptr;
  SPATE_TRY(
      check(fi_endpoint(domain.handle().get(), &info, &opened, nullptr), "open an RDMA endpoint"));
  return own(opened, domain.handle());
}

Result<std::unique_ptr<Endpoint>> Endpoint::make(Queues& queues, const Domain& domain,
                                                 std::shared_ptr<fid_ep> handle, Hooks hooks) {
  SPATE_CHECK(handle.use_count() == 1);
  std::unique_ptr<Endpoint> self(new Endpoint(queues.loop(), std::move(hooks)));
  self->events_ = SPATE_TRY(queues.events(domain.device()));
  self->completions_ = SPATE_TRY(queues.completions(domain));
  self->handle_ = std::move(handle);
  fid_ep* endpoint = self->handle_.get();
  self->events_->subscribe(&endpoint->fid, std::bind_front(&Endpoint::on_event, self.get()));
  self->subscription_ =
      self->completions_->subscribe(std::bind_front(&Endpoint::on_completion, self.get()));
  constexpr std::string_view action = "set up an RDMA endpoint";
  SPATE_TRY(check(fi_ep_bind(endpoint, &self->events_->handle()->fid, 0), action));
  SPATE_TRY(check(fi_ep_bind(endpoint, &self->completions_->handle()->fid, FI_TRANSMIT | FI_RECV),
                  action));
  SPATE_TRY(check(fi_enable(endpoint), action));
  return self;
}

Endpoint::~Endpoint() {
  if (!handle_) return;
  events_->unsubscribe(&handle_->fid);
  completions_->unsubscribe(subscription_);
  handle_.reset();  // Before the memory of its operations goes.
}

Result<> Endpoint::connect(const fi_info& path, std::string_view greeting) {
  return check(fi_connect(handle_.get(), path.dest_addr, greeting.data(), greeting.size()),
               "connect");
}

Result<> Endpoint::accept(std::string_view greeting) {
  return check(fi_accept(handle_.get(), greeting.data(), greeting.size()),
               "accept an RDMA connection");
}

void Endpoint::submit(Operation operation) {
  if (is_broken_) return;
  if (operation.kind != Operation::Kind::receive) {
    waiting_.push_back(std::move(operation));
    return start_waiting();
  }
  if (const Result<> started = check(start(operation), "receive"); !started) fall(started.error());
}

// Takes `operation` unless it fails.
ssize_t Endpoint::start(Operation& operation) {
  if (vacant_.empty()) {
    SPATE_CHECK(started_.size() < max_receives + max_transmits);
    vacant_.push_back(started_.size());
    started_.emplace_back();
  }
  fid_ep* endpoint = handle_.get();
  void* context = CompletionQueue::context_for(subscription_, vacant_.back());
  void* descriptor = fi_mr_desc(operation.region.get());
  void* data = operation.local.data();
  const size_t size = operation.local.size();
  const wire::Window& remote = operation.remote;
  ssize_t status = 0;
  switch (operation.kind) {
    case Operation::Kind::receive:
      status = fi_recv(endpoint, data, size, descriptor, 0, context);
      break;
    case Operation::Kind::send:
      status = fi_send(endpoint, data, size, descriptor, 0, context);
      break;
    case Operation::Kind::read:
      status =
          fi_read(endpoint, data, size, descriptor, 0, remote.address(), remote.key(), context);
      break;
    case Operation::Kind::write:
      status =
          fi_write(endpoint, data, size, descriptor, 0, remote.address(), remote.key(), context);
      break;
  }
  if (status != 0) return status;
  started_[vacant_.back()] = std::move(operation);
  vacant_.pop_back();
  return 0;
}

void Endpoint::start_waiting() {
  constexpr Duration retry_pause = 1ms;
  while (is_connected_ && !is_broken_ && !retry_ && !waiting_.empty() &&
         transmits_ < max_transmits) {
    const ssize_t status = start(waiting_.front());
    if (status == -FI_EAGAIN) {
      retry_ = std::make_shared<Endpoint*>(this);
      return loop_.post_after(retry_pause, [weak = std::weak_ptr(retry_)] {
        if (const auto self = weak.lock()) {
          (*self)->retry_.reset();
          (*self)->start_waiting();
        }
      });
    }
    if (status != 0) return fall(check(status, "transmit").error());
    waiting_.pop_front();
    ++transmits_;
  }
}

void Endpoint::on_event(Result<EventQueue::Event> event) {
  if (!event) return fall(event.error());
  if (event->kind == FI_SHUTDOWN) return fall({ENOTCONN, "the peer closed the connection"});
  if (event->kind != FI_CONNECTED || is_broken_ || std::exchange(is_connected_, true)) return;
  hooks_.on_connected(std::move(event->greeting));
  start_waiting();
}

void Endpoint::on_completion(size_t index, const Result<size_t>& outcome) {
  if (is_broken_) return;
  if (!outcome) return fall(outcome.error());
  std::optional<Operation> operation = std::exchange(started_.at(index), std::nullopt);
  SPATE_CHECK(operation.has_value());
  vacant_.push_back(index);
  if (operation->kind != Operation::Kind::receive) --transmits_;
  if (operation->done) operation->done(*outcome);
  start_waiting();
}

void Endpoint::fall(const Error& cause) {
  if (!std::exchange(is_broken_, true)) hooks_.on_broken(cause);
}

}  // namespace spate::io::rdma
