#include "io/tcp_stream.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "io/asio.h"

namespace spate::io {
namespace {

constexpr size_t staging_bytes = 16 * kib;
constexpr size_t max_pieces_per_transfer = 256;
// So that a fast peer cannot keep the loop from its other sockets and its disk.
constexpr int max_reads_per_turn = 4;
constexpr int max_frames_per_turn = 32;

// Passes from each stream that has used up its staged bytes to the next that reads.
thread_local Buffer spare_staging;

bool is_within_host(int socket) {
  asio::ip::tcp::endpoint ours;
  asio::ip::tcp::endpoint theirs;
  auto size = static_cast<socklen_t>(ours.capacity());
  return getsockname(socket, ours.data(), &size) == 0 &&
         getpeername(socket, theirs.data(), &size) == 0 &&
         (theirs.address().is_loopback() || theirs.address() == ours.address());
}

class Pieces {
 public:
  void add(std::span<std::byte> bytes) {
    vectors_[count_++] = {bytes.data(), bytes.size()};
    total_bytes_ += bytes.size();
  }
  bool full() const { return count_ == vectors_.size(); }
  size_t total_bytes() const { return total_bytes_; }
  msghdr message() { return {.msg_iov = vectors_.data(), .msg_iovlen = count_}; }

 private:
  std::array<iovec, max_pieces_per_transfer> vectors_;
  size_t count_ = 0;
  size_t total_bytes_ = 0;
};

bool would_block(int error) { return error == EAGAIN || error == EINTR; }

}  // namespace

void tune_socket(int socket) {
  const auto set = [socket](int level, int option, int value) {
    setsockopt(socket, level, option, &value, sizeof value);
  };
  fcntl(socket, F_SETFL, O_NONBLOCK);
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  // Frees what is held for a host that vanished while idle, after about two minutes.
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 60);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 10);
  set(IPPROTO_TCP, TCP_KEEPCNT, 6);
  // There is no network to congest, and pacing, as BBR does it, costs a quarter of the CPU time.
  constexpr std::string_view unpaced = "reno";
  if (is_within_host(socket)) {
    setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, unpaced.data(), unpaced.size());
  }
}

struct TcpStream::Socket : asio::posix::stream_descriptor {
  using asio::posix::stream_descriptor::stream_descriptor;
};

TcpStream::TcpStream(EventLoop& loop, Duration stall_timeout)
    : loop_(loop), stall_timeout_(stall_timeout) {}

TcpStream::~TcpStream() = default;

void TcpStream::attach(FileDescriptor socket) {
  socket_ = std::make_unique<Socket>(loop_.context(), socket.release());
}

FileDescriptor TcpStream::detach() {
  FileDescriptor socket(socket_->release());
  abandon();
  return socket;
}

void TcpStream::abandon() {
  socket_.reset();
  expected_ = Part::none;
  destinations_.clear();
  outgoing_.clear();
  loans_.write_off();
  sent_hooks_.clear();
}

bool TcpStream::has_peer_left() const {
  pollfd state{.fd = socket_->native_handle(), .events = POLLRDHUP};
  return poll(&state, 1, 0) > 0;
}

void TcpStream::close(const Error& cause) {
  if (!is_open()) return;
  abandon();
  on_closed(cause);
}

void TcpStream::refuse(const Error& cause) {
  // Closing with input unread would reset the connection, and could lose the explanation.
  constexpr Duration linger = 1s;
  if (!is_open()) return;
  send(failure_frame(0, cause), [this] { shutdown(socket_->native_handle(), SHUT_WR); });
  loop_.post_after(linger, [self = shared_from_this(), cause] { self->close(cause); });
  destinations_.assign(1, Buffer::allocate(staging_bytes));
  expect(Part::discarded);
}

void TcpStream::receive_header(size_t message_limit_bytes) {
  message_limit_bytes_ = message_limit_bytes;
  destinations_.assign(1, Buffer::borrow(&header_, sizeof header_));
  expect(Part::header);
}

void TcpStream::receive_body() {
  destinations_.assign(1, Buffer::allocate(header_.body_bytes()));
  expect(Part::body);
}

void TcpStream::receive_bulk(std::vector<Buffer> into) {
  destinations_ = std::move(into);
  expect(Part::bulk);
}

void TcpStream::expect(Part part) {
  if (!is_open()) return destinations_.clear();
  expected_ = part;
  destination_ = 0;
  filled_bytes_ = 0;
  if (!pumping_) pump();
}

void TcpStream::pump() {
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
    } else if (!may_be_readable_ || ++reads > max_reads_per_turn || !read_socket()) {
      if (is_open()) wait_until_readable();
      break;
    }
  }
  if (staged_.empty() && !staging_.empty()) spare_staging = std::exchange(staging_, {});
  pumping_ = false;
}

// Returns whether the destinations are full.
bool TcpStream::fill_from_staging() {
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
size_t TcpStream::advance_destinations(size_t count) {
  filled_bytes_ += count;
  while (destination_ < destinations_.size() &&
         filled_bytes_ >= destinations_[destination_].size()) {
    filled_bytes_ -= destinations_[destination_++].size();
  }
  return destination_ == destinations_.size() ? std::exchange(filled_bytes_, 0) : 0;
}

// Returns whether anything came.
bool TcpStream::read_socket() {
  if (staging_.empty()) staging_ = std::exchange(spare_staging, {});
  if (staging_.empty()) staging_ = Buffer::allocate(staging_bytes);
  Pieces pieces;
  for (size_t i = destination_; i < destinations_.size() && !pieces.full(); ++i) {
    pieces.add(destinations_[i].span().subspan(i == destination_ ? filled_bytes_ : 0));
  }
  if (!pieces.full()) pieces.add(staging_.span());

  msghdr message = pieces.message();
  const ssize_t count = recvmsg(socket_->native_handle(), &message, MSG_DONTWAIT);
  if (count <= 0) {
    if (count == 0) {
      close({ENOTCONN, "the peer closed the connection"});
    } else if (!would_block(errno)) {
      close({ENOTCONN, error_text(errno)});
    }
    return false;
  }
  received_bytes_ += count;
  may_be_readable_ = static_cast<size_t>(count) == pieces.total_bytes();
  staged_ = staging_.span().first(advance_destinations(count));
  return true;
}

void TcpStream::deliver() {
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

void TcpStream::wait_until_readable() {
  watch_for_stall();
  socket_->async_wait(Socket::wait_read, [self = shared_from_this()](std::error_code) {
    self->may_be_readable_ = true;
    self->pump();
  });
}

uint64_t TcpStream::send(Frame frame, Task on_sent, uint64_t call_id) {
  if (!is_open()) return queued_bytes_;
  for (Buffer& piece : frame) {
    queued_bytes_ += piece.size();
    const bool lent = call_id != 0 && loans_.lend(call_id, piece);
    if (!piece.empty()) outgoing_.push_back({std::move(piece), lent});
  }
  if (on_sent) sent_hooks_.emplace_back(queued_bytes_, std::move(on_sent));
  if (!std::exchange(flush_pending_, true)) {
    loop_.post([self = shared_from_this()] { self->flush(); });
  }
  return queued_bytes_;
}

void TcpStream::flush() {
  while (!outgoing_.empty()) {
    Pieces pieces;
    ssize_t count = 0;
    if (const Outgoing& first = outgoing_.front(); first.lent) {
      pieces.add(first.bytes.span());
      count = send_lent(socket_->native_handle(), first.bytes);
    } else {
      auto piece = outgoing_.begin();
      for (; piece != outgoing_.end() && !piece->lent && !pieces.full(); ++piece) {
        pieces.add(piece->bytes.span());
      }
      const msghdr message = pieces.message();
      const int more = piece != outgoing_.end() ? MSG_MORE : 0;
      count = sendmsg(socket_->native_handle(), &message, MSG_DONTWAIT | MSG_NOSIGNAL | more);
    }
    if (count < 0 && !would_block(errno)) return close({ENOTCONN, error_text(errno)});
    if (count > 0) advance_outgoing(count);
    if (is_open() && std::cmp_less(count, pieces.total_bytes())) {
      watch_for_stall();
      return socket_->async_wait(Socket::wait_write,
                                 [self = shared_from_this()](std::error_code) { self->flush(); });
    }
  }
  flush_pending_ = false;
}

void TcpStream::advance_outgoing(size_t count) {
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

bool TcpStream::is_inside_frame() const {
  return !outgoing_.empty() || expected_ == Part::body || expected_ == Part::bulk ||
         (expected_ == Part::header && filled_bytes_ > 0);
}

void TcpStream::watch_for_stall() {
  if (stall_timeout_ == Duration::zero() || watching_stall_ || !is_inside_frame()) return;
  watching_stall_ = true;
  loop_.post_after(
      stall_timeout_, [weak = weak_from_this(), moved = sent_bytes_ + received_bytes_] {
        const auto self = weak.lock();
        if (!self) return;
        self->watching_stall_ = false;
        if (self->is_inside_frame() && self->sent_bytes_ + self->received_bytes_ == moved) {
          self->close({ETIMEDOUT, "the peer stalled in the middle of a message"});
        }
        self->watch_for_stall();
      });
}

}  // namespace spate::io
