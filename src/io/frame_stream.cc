#include "io/frame_stream.h"

#include <array>
#include <cstring>

#include "io/rdma/message_link.h"
#include "io/tls_link.h"

namespace spate::io {
namespace {

constexpr size_t staging_bytes = 16 * kib;
constexpr size_t max_pieces_per_transfer = 256;
// So that a fast peer cannot keep the loop from its other sockets and its disk.
constexpr int max_reads_per_turn = 4;
constexpr int max_frames_per_turn = 32;

// Passes from each stream that has used up its staged bytes to the next that reads.
thread_local Buffer spare_staging;

class Pieces {
 public:
  void add(std::span<std::byte> bytes) {
    vectors_[count_++] = {bytes.data(), bytes.size()};
    total_bytes_ += bytes.size();
  }
  bool full() const { return count_ == vectors_.size(); }
  size_t total_bytes() const { return total_bytes_; }
  std::span<iovec> vectors() { return {vectors_.data(), count_}; }

 private:
  std::array<iovec, max_pieces_per_transfer> vectors_;
  size_t count_ = 0;
  size_t total_bytes_ = 0;
};

}  // namespace

FrameStream::FrameStream(EventLoop& loop, Duration stall_timeout)
    : loop_(loop), stall_timeout_(stall_timeout) {}

FrameStream::~FrameStream() = default;

void FrameStream::attach(FileDescriptor socket) {
  auto link = std::make_unique<TcpLink>(loop_, std::move(socket));
  tcp_link_ = link.get();
  link_ = std::move(link);
}

FileDescriptor FrameStream::detach() {
  FileDescriptor socket = tcp_link_->release();
  abandon();
  return socket;
}

void FrameStream::start_tls(TlsSide side, std::string secret, Task then) {
  SPATE_CHECK(tcp_link_ != nullptr && expected_ == Part::none && outgoing_.empty());
  // Anyone on the way could have put these bytes there, and they would pass for encrypted.
  if (!staged_.empty()) return close({EPROTO, "malformed message: it came before TLS began"});
  std::unique_ptr<TcpLink> tcp(static_cast<TcpLink*>(link_.release()));
  tcp_link_ = nullptr;
  auto link = std::make_unique<TlsLink>(loop_, std::move(tcp), side, std::move(secret));
  TlsLink& tls = *link;
  link_ = std::move(link);
  is_shaking_hands_ = true;
  watch_for_stall();
  tls.shake_hands([self = shared_from_this(), then = std::move(then)](Result<> shaken) mutable {
    self->is_shaking_hands_ = false;
    shaken ? then() : self->close(shaken.error());
  });
}

void FrameStream::hand_over(std::unique_ptr<rdma::MessageLink> link) {
  SPATE_CHECK(tcp_link_ != nullptr && expected_ == Part::none && outgoing_.empty());
  link->hang_on(std::move(link_));
  tcp_link_ = nullptr;
  rdma_link_ = link.get();
  link_ = std::move(link);
}

void FrameStream::abandon() {
  const auto self = shared_from_this();  // The link may hold the last reference.
  tcp_link_ = nullptr;
  rdma_link_ = nullptr;
  is_shaking_hands_ = false;
  link_.reset();
  expected_ = Part::none;
  destinations_.clear();
  outgoing_.clear();
  loans_.write_off();
  sent_hooks_.clear();
  on_abandoned();
}

void FrameStream::close(const Error& cause) {
  if (!is_open()) return;
  const auto self = shared_from_this();
  abandon();
  on_closed(cause);
}

void FrameStream::refuse(const Error& cause) {
  // Closing with input unread would reset the connection, and could lose the explanation.
  constexpr Duration linger = 1s;
  if (!is_open()) return;
  send(failure_frame(0, cause), [this] {
    if (tcp_link_ != nullptr) tcp_link_->end_sending();
  });
  loop_.post_after(linger, [self = shared_from_this(), cause] { self->close(cause); });
  destinations_.assign(1, Buffer::allocate(staging_bytes));
  expect(Part::discarded);
}

void FrameStream::receive_header(size_t message_limit_bytes) {
  message_limit_bytes_ = message_limit_bytes;
  destinations_.assign(1, Buffer::borrow(&header_, sizeof header_));
  expect(Part::header);
}

void FrameStream::receive_body() {
  destinations_.assign(1, Buffer::allocate(header_.body_bytes()));
  expect(Part::body);
}

void FrameStream::receive_bulk(std::vector<Buffer> into) {
  destinations_ = std::move(into);
  expect(Part::bulk);
}

void FrameStream::expect(Part part) {
  if (!is_open()) return destinations_.clear();
  expected_ = part;
  destination_ = 0;
  filled_bytes_ = 0;
  if (!pumping_) pump();
}

void FrameStream::pump() {
  const auto self = shared_from_this();
  pumping_ = true;
  for (int reads = 0, frames = 0; expected_ != Part::none;) {
    if (frames == max_frames_per_turn) {
      loop_.post([self] { self->pump(); });
      break;
    }
    if (fill_from_staging()) {
      if (expected_ == Part::bulk) ++frames;
      deliver();
    } else if (!may_be_readable_ || ++reads > max_reads_per_turn || !read_link()) {
      if (is_open()) wait_until_readable();
      break;
    }
  }
  if (staged_.empty() && !staging_.empty()) spare_staging = std::exchange(staging_, {});
  pumping_ = false;
}

// Returns whether the destinations are full.
bool FrameStream::fill_from_staging() {
  advance_destinations(0);
  while (destination_ < destinations_.size() && !staged_.empty()) {
    const std::span<std::byte> room = destinations_[destination_].span().subspan(filled_bytes_);
    const size_t count = std::min(room.size(), staged_.size());
    std::memcpy(room.data(), staged_.data(), count);
    staged_ = staged_.subspan(count);
    advance_destinations(count);
  }
  return destination_ == destinations_.size();
}

// Returns what is left of `count` once they are full.
size_t FrameStream::advance_destinations(size_t count) {
  filled_bytes_ += count;
  while (destination_ < destinations_.size() &&
         filled_bytes_ >= destinations_[destination_].size()) {
    filled_bytes_ -= destinations_[destination_++].size();
  }
  return destination_ == destinations_.size() ? std::exchange(filled_bytes_, 0) : 0;
}

// Returns whether anything came.
bool FrameStream::read_link() {
  if (staging_.empty()) staging_ = std::exchange(spare_staging, {});
  if (staging_.empty()) staging_ = Buffer::allocate(staging_bytes);
  Pieces pieces;
  for (size_t i = destination_; i < destinations_.size() && !pieces.full(); ++i) {
    pieces.add(destinations_[i].span().subspan(i == destination_ ? filled_bytes_ : 0));
  }
  if (!pieces.full()) pieces.add(staging_.span());

  const Result<size_t> count = link_->receive(pieces.vectors());
  if (!count) close(count.error());
  if (count.value_or(0) == 0) return false;
  received_bytes_ += *count;
  may_be_readable_ = *count == pieces.total_bytes();
  staged_ = staging_.span().first(advance_destinations(*count));
  return true;
}

void FrameStream::deliver() {
  switch (std::exchange(expected_, Part::none)) {
    case Part::header: {
      const Result<> valid = check_header(header_, message_limit_bytes_);
      return valid ? on_header() : on_malformed(valid.error());
    }
    case Part::body: {
      Result<FrameBody> body = parse_body(header_, destinations_.front());
      return body ? on_body(*std::move(body)) : on_malformed(body.error());
    }
    case Part::bulk:
      return on_bulk(std::exchange(destinations_, {}));
    case Part::discarded:
      return expect(Part::discarded);
    case Part::none:
      return;
  }
}

void FrameStream::wait_until_readable() {
  watch_for_stall();
  link_->when_readable([self = shared_from_this()] {
    self->may_be_readable_ = true;
    self->pump();
  });
}

uint64_t FrameStream::send(Frame frame, Task on_sent, uint64_t call_id) {
  if (!is_open()) return queued_bytes_;
  for (Buffer& piece : frame) {
    queued_bytes_ += piece.size();
    const bool lent = call_id != 0 && tcp_link_ != nullptr && loans_.lend(call_id, piece);
    if (!piece.empty()) outgoing_.push_back({std::move(piece), lent});
  }
  if (on_sent) sent_hooks_.emplace_back(queued_bytes_, std::move(on_sent));
  if (!std::exchange(flush_pending_, true)) {
    loop_.post([self = shared_from_this()] { self->flush(); });
  }
  return queued_bytes_;
}

void FrameStream::flush() {
  while (!outgoing_.empty()) {
    Pieces pieces;
    Result<size_t> count;
    if (const Outgoing& first = outgoing_.front(); first.lent) {
      pieces.add(first.bytes.span());
      count = tcp_link_->send_lent(first.bytes);
    } else {
      auto piece = outgoing_.begin();
      for (; piece != outgoing_.end() && !piece->lent && !pieces.full(); ++piece) {
        pieces.add(piece->bytes.span());
      }
      count = link_->send(pieces.vectors(), piece != outgoing_.end());
    }
    if (!count) return close(count.error());
    advance_outgoing(*count);
    if (is_open() && *count < pieces.total_bytes()) {
      watch_for_stall();
      return link_->when_writable([self = shared_from_this()] { self->flush(); });
    }
  }
  flush_pending_ = false;
}

void FrameStream::advance_outgoing(size_t count) {
  sent_bytes_ += count;
  while (count > 0) {
    Buffer& first = outgoing_.front().bytes;
    if (count < first.size()) {
      first = first.slice(count, first.size() - count);
      break;
    }
    count -= first.size();
    outgoing_.pop_front();
  }
  while (!sent_hooks_.empty() && sent_hooks_.front().first <= sent_bytes_) {
    Task hook = std::move(sent_hooks_.front().second);
    sent_hooks_.pop_front();
    hook();
  }
}

bool FrameStream::is_inside_frame() const {
  return is_shaking_hands_ || !outgoing_.empty() || expected_ == Part::body ||
         expected_ == Part::bulk || (expected_ == Part::header && filled_bytes_ > 0) ||
         (rdma_link_ != nullptr && rdma_link_->is_transferring());
}

uint64_t FrameStream::moved_bytes() const {
  return sent_bytes_ + received_bytes_ +
         (rdma_link_ != nullptr ? rdma_link_->transferred_bytes() : 0);
}

void FrameStream::watch_for_stall() {
  if (stall_timeout_ == Duration::zero() || watching_stall_ || !is_inside_frame()) return;
  watching_stall_ = true;
  loop_.post_after(stall_timeout_, [weak = weak_from_this(), moved = moved_bytes()] {
    const auto self = weak.lock();
    if (!self) return;
    self->watching_stall_ = false;
    if (self->is_inside_frame() && self->moved_bytes() == moved) {
      self->close({ETIMEDOUT, "the peer stalled in the middle of a message"});
    }
    self->watch_for_stall();
  });
}

}  // namespace spate::io
