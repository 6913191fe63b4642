#include "io/rdma/queues.h"

#include <fcntl.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <sys/resource.h>

#include <array>
#include <atomic>

#include "io/asio.h"

namespace spate::io::rdma {
namespace {

constexpr size_t max_events_per_turn = 16;
constexpr size_t max_completions_per_turn = 128;
constexpr size_t max_greeting_bytes = 256;
constexpr uint64_t contexts_per_endpoint = max_receives + max_transmits;
constexpr Duration pause_after_fault = 10ms;

std::atomic<size_t> queue_count = 0;

// A program that has enough descriptors with TCP must not run out of them for the sake of RDMA.
Result<> check_descriptor_share() {
  constexpr size_t descriptors_per_queue = 4;
  rlimit limit{};
  SPATE_CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
  if (queue_count * descriptors_per_queue <= limit.rlim_cur / 4) return {};
  return fail(EMFILE,
              "RDMA has taken a quarter of the {} files that may be open; raise that with 'ulimit "
              "-n' or LimitNOFILE",
              limit.rlim_cur);
}

}  // namespace

struct WatchedQueue::Descriptor : asio::posix::stream_descriptor {
  using asio::posix::stream_descriptor::stream_descriptor;
};

WatchedQueue::WatchedQueue(EventLoop& loop, std::shared_ptr<fid_fabric> fabric)
    : loop_(loop), fabric_(std::move(fabric)) {
  ++queue_count;
}

WatchedQueue::~WatchedQueue() { --queue_count; }

Result<> WatchedQueue::watch(fid* queue) {
  int descriptor = -1;
  SPATE_TRY(check(fi_control(queue, FI_GETWAIT, &descriptor), "wait for an RDMA queue"));
  const int duplicate = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (duplicate < 0) return fail(ENOTCONN, "cannot wait for an RDMA queue: {}", error_text(errno));
  descriptor_ = std::make_unique<Descriptor>(loop_.context(), duplicate);
  queue_ = queue;
  poll();
  return {};
}

void WatchedQueue::poll() {
  drain();
  auto again = [weak = weak_from_this()](auto...) {
    if (const auto self = weak.lock()) self->poll();
  };
  // The descriptor tells only of what comes after this has succeeded.
  const int status = fi_trywait(fabric_.get(), &queue_, 1);
  if (status == 0) return descriptor_->async_wait(Descriptor::wait_read, std::move(again));
  if (status == -FI_EAGAIN) return loop_.post(std::move(again));
  loop_.post_after(pause_after_fault, std::move(again));
}

Result<std::shared_ptr<EventQueue>> EventQueue::open(EventLoop& loop, const Device& device) {
  std::shared_ptr<EventQueue> queue(new EventQueue(loop, device.fabric));
  queue->library_ = SPATE_TRY(Library::load());
  fi_eq_attr attributes{.wait_obj = FI_WAIT_FD};
  fid_eq* opened = nullptr;
  SPATE_TRY(check(fi_eq_open(device.fabric.get(), &attributes, &opened, nullptr),
                  "open an RDMA event queue"));
  queue->handle_ = own(opened, device.fabric);
  SPATE_TRY(queue->watch(&opened->fid));
  return queue;
}

void EventQueue::subscribe(const fid* object, Subscriber subscriber) {
  subscribers_.insert_or_assign(object, std::move(subscriber));
}

void EventQueue::drain() {
  for (size_t i = 0; i < max_events_per_turn; ++i) {
    alignas(fi_eq_cm_entry) std::array<char, sizeof(fi_eq_cm_entry) + max_greeting_bytes> bytes{};
    uint32_t kind = 0;
    const ssize_t size = fi_eq_read(handle_.get(), &kind, bytes.data(), bytes.size(), 0);
    if (size == -FI_EAVAIL) {
      fi_eq_err_entry error{};
      if (fi_eq_readerr(handle_.get(), &error, 0) < 0) return;
      tell(error.fid, fail(ENOTCONN, "{}", library_->text_of(error.err)));
    } else if (std::cmp_less(size, sizeof(fi_eq_cm_entry))) {
      return;
    } else {
      const auto& entry = *reinterpret_cast<const fi_eq_cm_entry*>(bytes.data());
      tell(entry.fid, Event{kind, kind == FI_CONNREQ ? library_->adopt(entry.info) : nullptr,
                            std::string(bytes.data() + sizeof entry, size - sizeof entry)});
    }
  }
}

void EventQueue::tell(const fid* object, Result<Event> event) {
  const auto found = subscribers_.find(object);
  if (found != subscribers_.end()) found->second(std::move(event));
}

Result<std::shared_ptr<CompletionQueue>> CompletionQueue::open(EventLoop& loop,
                                                               const Domain& domain,
                                                               size_t max_endpoints) {
  std::shared_ptr<CompletionQueue> queue(new CompletionQueue(loop, domain.device().fabric));
  SPATE_TRY(check_descriptor_share());
  fi_cq_attr attributes{.size = max_endpoints * contexts_per_endpoint,
                        .format = FI_CQ_FORMAT_MSG,
                        .wait_obj = FI_WAIT_FD};
  fid_cq* opened = nullptr;
  SPATE_TRY(check(fi_cq_open(domain.handle().get(), &attributes, &opened, nullptr),
                  "open an RDMA completion queue"));
  queue->handle_ = own(opened, domain.handle());
  SPATE_TRY(queue->watch(&opened->fid));
  return queue;
}

uint64_t CompletionQueue::subscribe(Subscriber subscriber) {
  subscribers_.emplace(++last_subscription_, std::move(subscriber));
  return last_subscription_;
}

void* CompletionQueue::context_for(uint64_t subscription, size_t operation) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(subscription * contexts_per_endpoint + operation);
}

void CompletionQueue::drain() {
  std::array<fi_cq_msg_entry, max_completions_per_turn> entries;
  const ssize_t count = fi_cq_read(handle_.get(), entries.data(), entries.size());
  for (ssize_t i = 0; i < count; ++i) {
    tell(entries[i].op_context, (entries[i].flags & FI_RECV) != 0 ? entries[i].len : 0);
  }
  if (count != -FI_EAVAIL) return;
  for (fi_cq_err_entry error{}; fi_cq_readerr(handle_.get(), &error, 0) > 0; error = {}) {
    const char* cause = error.err == FI_ECANCELED ? "the RDMA connection has ended"
                                                  : fi_cq_strerror(handle_.get(), error.prov_errno,
                                                                   error.err_data, nullptr, 0);
    tell(error.op_context,
         fail(ENOTCONN, "{}", cause != nullptr ? cause : "an RDMA operation failed"));
  }
}

void CompletionQueue::tell(void* context, Result<size_t> outcome) {
  const auto number = reinterpret_cast<uintptr_t>(context);
  const auto found = subscribers_.find(number / contexts_per_endpoint);
  if (found != subscribers_.end())
    found->second(number % contexts_per_endpoint, std::move(outcome));
}

Result<std::shared_ptr<EventQueue>> Queues::events(const Device& device) {
  std::weak_ptr<EventQueue>& known = events_[device.fabric.get()];
  std::shared_ptr<EventQueue> queue = known.lock();
  if (!queue) known = queue = SPATE_TRY(EventQueue::open(loop_, device));
  return queue;
}

Result<std::shared_ptr<CompletionQueue>> Queues::completions(const Domain& domain) {
  for (auto [entry, end] = completions_.equal_range(domain.handle().get()); entry != end; ++entry) {
    std::shared_ptr<CompletionQueue> queue = entry->second.lock();
    if (queue && queue->endpoints() < endpoints_per_queue_) return queue;
  }
  std::erase_if(completions_, [](const auto& entry) { return entry.second.expired(); });
  auto queue = SPATE_TRY(CompletionQueue::open(loop_, domain, endpoints_per_queue_));
  completions_.emplace(domain.handle().get(), queue);
  return queue;
}

}  // namespace spate::io::rdma
