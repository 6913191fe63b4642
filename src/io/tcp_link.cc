#include "io/tcp_link.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include "io/asio.h"
#include "io/page_loans.h"

namespace spate::io {
namespace {

bool is_within_host(int socket) {
  asio::ip::tcp::endpoint ours;
  asio::ip::tcp::endpoint theirs;
  auto size = static_cast<socklen_t>(ours.capacity());
  return getsockname(socket, ours.data(), &size) == 0 &&
         getpeername(socket, theirs.data(), &size) == 0 &&
         (theirs.address().is_loopback() || theirs.address() == ours.address());
}

Result<size_t> bytes_moved(ssize_t count) {
  if (count >= 0) return count;
  if (errno == EAGAIN || errno == EINTR) return 0;
  return fail(ENOTCONN, "{}", error_text(errno));
}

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

struct TcpLink::Socket : asio::posix::stream_descriptor {
  using asio::posix::stream_descriptor::stream_descriptor;
};

TcpLink::TcpLink(EventLoop& loop, FileDescriptor socket)
    : socket_(std::make_unique<Socket>(loop.context(), socket.release())) {}

TcpLink::~TcpLink() = default;

FileDescriptor TcpLink::release() { return FileDescriptor(socket_->release()); }

Result<size_t> TcpLink::send_lent(const Buffer& bytes) {
  return bytes_moved(io::send_lent(socket_->native_handle(), bytes));
}

void TcpLink::end_sending() { shutdown(socket_->native_handle(), SHUT_WR); }

Result<size_t> TcpLink::receive(std::span<iovec> into) {
  msghdr message{.msg_iov = into.data(), .msg_iovlen = into.size()};
  const ssize_t count = recvmsg(socket_->native_handle(), &message, MSG_DONTWAIT);
  if (count == 0) return fail(ENOTCONN, "the peer closed the connection");
  return bytes_moved(count);
}

Result<size_t> TcpLink::send(std::span<iovec> pieces, bool more) {
  const msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
  const int flags = MSG_DONTWAIT | MSG_NOSIGNAL | (more ? MSG_MORE : 0);
  return bytes_moved(sendmsg(socket_->native_handle(), &message, flags));
}

void TcpLink::when_readable(Task task) {
  socket_->async_wait(Socket::wait_read,
                      [task = std::move(task)](std::error_code) mutable { task(); });
}

void TcpLink::when_writable(Task task) {
  socket_->async_wait(Socket::wait_write,
                      [task = std::move(task)](std::error_code) mutable { task(); });
}

bool TcpLink::has_peer_left() const {
  pollfd state{.fd = socket_->native_handle(), .events = POLLRDHUP};
  return poll(&state, 1, 0) > 0;
}

}  // namespace spate::io
