#include "io/rdma/message_link.h"

#include <cstring>

namespace spate::io::rdma {
namespace {

// These are part of the protocol.
constexpr size_t slot_bytes = 8 * kib;
constexpr uint32_t full_credits = 8;
// A message starts with the number of credits that it returns. One with nothing more costs none,
// and returns at least half of them, so that no more than two such are ever on their way.
constexpr size_t prefix_bytes = sizeof(uint32_t);
// In place of that number, these ask for a sign of life, one at a time, and give it.
constexpr uint32_t ping = 1U << 31;
constexpr uint32_t pong = 1U << 30;
constexpr size_t slot_count = full_credits + 3;
static_assert(slot_count == max_receives);

// Copies between `bytes` and the front of `pieces`, and takes that much off both.
size_t copy_pieces(std::span<std::byte>& bytes, std::span<iovec>& pieces, bool into_pieces) {
  size_t total = 0;
  while (!pieces.empty() && !bytes.empty()) {
    iovec& piece = pieces.front();
    const size_t count = std::min(piece.iov_len, bytes.size());
    if (count > 0) {
      into_pieces ? std::memcpy(piece.iov_base, bytes.data(), count)
                  : std::memcpy(bytes.data(), piece.iov_base, count);
    }
    piece = {static_cast<std::byte*>(piece.iov_base) + count, piece.iov_len - count};
    if (piece.iov_len == 0) pieces = pieces.subspan(1);
    bytes = bytes.subspan(count);
    total += count;
  }
  return total;
}

}  // namespace

Result<std::unique_ptr<MessageLink>> MessageLink::make(Queues& queues, const Domain& domain,
                                                       std::shared_ptr<fid_ep> handle) {
  std::unique_ptr<MessageLink> link(new MessageLink(queues.loop()));
  link->slots_ = SPATE_TRY(domain.allocate(2 * slot_count * slot_bytes, Reach::our_device));
  const auto on_connected = [&self = *link](std::string greeting) {
    if (!self.on_connected_) return;
    self.loop_.post([done = std::exchange(self.on_connected_, nullptr),
                     greeting = std::move(greeting)]() mutable { done(std::move(greeting)); });
  };
  link->endpoint_ = SPATE_TRY(
      Endpoint::make(queues, domain, std::move(handle),
                     {on_connected, std::bind_front(&MessageLink::on_broken, link.get())}));
  const Buffer slots(nullptr, link->slots_.bytes);
  for (size_t i = 0; i < slot_count; ++i) {
    link->expect_message(slots.slice(i * slot_bytes, slot_bytes));
    link->free_slots_.push_back(slots.slice((slot_count + i) * slot_bytes, slot_bytes));
  }
  link->credits_ = full_credits;
  if (link->fault_) return fail(*link->fault_);
  return link;
}

Result<> MessageLink::connect(const fi_info& path, std::string_view greeting,
                              Callback<std::string> done) {
  on_connected_ = std::move(done);
  return endpoint_->connect(path, greeting);
}

void MessageLink::hang_on(std::unique_ptr<Link> lifeline) {
  lifeline_ = std::move(lifeline);
  watch_lifeline();
}

void MessageLink::watch_lifeline() {
  lifeline_->when_readable([this, weak = std::weak_ptr(lifeline_)] {
    if (weak.expired()) return;
    char byte = 0;
    iovec into{&byte, 1};
    const Result<size_t> received = lifeline_->receive({&into, 1});
    if (received && *received == 0) return watch_lifeline();
    on_broken(received ? Error{EPROTO, "malformed message: it came by TCP, after the handover"}
                       : received.error());
  });
}

void MessageLink::transfer(std::vector<Operation> operations, Callback<> done) {
  if (fault_) {
    return loop_.post([done = std::move(done), cause = *fault_]() mutable { done(fail(cause)); });
  }
  const auto entry = transfers_.emplace(transfers_.end(), operations.size(), std::move(done));
  for (Operation& operation : operations) {
    operation.done = [this, entry, size = operation.local.size()](size_t) {
      if (fault_) return;
      transferred_bytes_ += size;
      if (--entry->operations_left > 0) return;
      loop_.post([done = std::move(entry->done)]() mutable { done({}); });
      transfers_.erase(entry);
    };
    endpoint_->submit(std::move(operation));
    if (fault_) return;
  }
}

void MessageLink::expect_message(const Buffer& slot) {
  endpoint_->submit({.kind = Operation::Kind::receive,
                     .local = slot,
                     .region = slots_.region,
                     .done = [this, slot](size_t size) { on_message(slot, size); }});
}

void MessageLink::on_message(const Buffer& slot, size_t size) {
  if (fault_) return;
  uint32_t returned = 0;
  std::memcpy(&returned, slot.data(), prefix_bytes);
  has_heard_ = true;
  if (size == prefix_bytes && (returned == ping || returned == pong)) {
    expect_message(slot);
    if (returned == pong) is_pong_due_ = false;
    if (returned == ping) unsent_signal_ = pong;
    return send_signals();
  }
  if (size < prefix_bytes || size > slot.size() || returned > full_credits - credits_ ||
      (size > prefix_bytes && arrivals_.size() + credits_owed_ == full_credits)) {
    return on_broken({EPROTO, "malformed message: it breaks the rules of flow control"});
  }
  if (size == prefix_bytes) {
    expect_message(slot);
  } else {
    arrivals_.push_back({slot, slot.span().subspan(prefix_bytes, size - prefix_bytes)});
  }
  credits_ += returned;
  wake_waiters();
}

Result<size_t> MessageLink::receive(std::span<iovec> into) {
  if (arrivals_.empty() && fault_) return fail(*fault_);
  size_t total = 0;
  while (!arrivals_.empty() && !into.empty()) {
    total += copy_pieces(arrivals_.front().unread, into, /*into_pieces=*/true);
    if (!arrivals_.front().unread.empty()) break;
    expect_message(arrivals_.front().slot);
    arrivals_.pop_front();
    ++credits_owed_;
  }
  send_signals();
  return total;
}

Result<size_t> MessageLink::send(std::span<iovec> pieces, bool) {
  size_t total = 0;
  while (!fault_ && can_send() && !pieces.empty()) {
    std::span<std::byte> room = free_slots_.back().span().subspan(prefix_bytes);
    const size_t count = copy_pieces(room, pieces, /*into_pieces=*/false);
    if (count == 0) break;
    --credits_;
    send_message(std::exchange(credits_owed_, 0), count);
    total += count;
  }
  if (fault_) return fail(*fault_);
  return total;
}

// The data is in the last free slot.
void MessageLink::send_message(uint32_t prefix, size_t data_bytes) {
  const Buffer slot = free_slots_.back();
  free_slots_.pop_back();
  std::memcpy(slot.data(), &prefix, prefix_bytes);
  endpoint_->submit({.kind = Operation::Kind::send,
                     .local = slot.slice(0, prefix_bytes + data_bytes),
                     .region = slots_.region,
                     .done = [this, slot](size_t) {
                       free_slots_.push_back(slot);
                       send_signals();
                       wake_waiters();
                     }});
}

// The messages that cost no credit.
void MessageLink::send_signals() {
  if (!fault_ && credits_owed_ >= full_credits / 2 && !free_slots_.empty()) {
    send_message(std::exchange(credits_owed_, 0), 0);
  }
  if (!fault_ && unsent_signal_ != 0 && !free_slots_.empty()) {
    send_message(std::exchange(unsent_signal_, 0), 0);
  }
}

bool MessageLink::check_for_life() {
  if (std::exchange(has_heard_, false)) return true;
  if (!std::exchange(is_pong_due_, true)) {
    unsent_signal_ = ping;
    send_signals();
  }
  return false;
}

void MessageLink::when_readable(Task task) {
  on_readable_ = std::move(task);
  wake_waiters();
}

void MessageLink::when_writable(Task task) {
  on_writable_ = std::move(task);
  wake_waiters();
}

void MessageLink::when_broken(Task task) {
  on_broken_ = std::move(task);
  wake_waiters();
}

// They are posted, since they may destroy the link.
void MessageLink::wake_waiters() {
  if (on_broken_ && fault_) loop_.post(std::exchange(on_broken_, nullptr));
  if (on_readable_ && (fault_ || !arrivals_.empty()))
    loop_.post(std::exchange(on_readable_, nullptr));
  if (on_writable_ && (fault_ || can_send())) loop_.post(std::exchange(on_writable_, nullptr));
}

void MessageLink::on_broken(const Error& cause) {
  if (fault_) return;
  fault_ = cause;
  const auto tell = [&](auto done) {
    loop_.post([done = std::move(done), cause]() mutable { done(fail(cause)); });
  };
  if (on_connected_) tell(std::exchange(on_connected_, nullptr));
  for (Transfer& transfer : std::exchange(transfers_, {})) tell(std::move(transfer.done));
  wake_waiters();
}

}  // namespace spate::io::rdma
