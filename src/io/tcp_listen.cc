#include "io/tcp_listen.h"

#include <sys/socket.h>

#include <climits>

#include "base/fork.h"
#include "io/asio.h"

namespace spate::io {

Result<ListeningSocket> tcp_listen(const Address& address) {
  // The kernel lowers it to net.core.somaxconn.
  constexpr int backlog = INT_MAX;
  asio::io_context context;
  std::error_code error;
  const auto found =
      asio::ip::tcp::resolver(context).resolve(address.host, std::to_string(address.port), error);
  if (error) return fail(EINVAL, "cannot listen on {}: {}", address.text(), error.message());
  asio::ip::tcp::endpoint endpoint = *found.begin();

  FileDescriptor listener(open_private_socket(endpoint.protocol().family(), SOCK_NONBLOCK));
  const int on = 1;
  auto size = static_cast<socklen_t>(endpoint.size());
  if (!listener.valid() ||
      setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      bind(listener.get(), endpoint.data(), size) != 0 || listen(listener.get(), backlog) != 0 ||
      getsockname(listener.get(), endpoint.data(), &size) != 0) {
    const int code = errno;
    return fail(code, "cannot listen on {}: {}{}", address.text(), error_text(code),
                code == EADDRINUSE ? "; stop what holds the port, or choose another" : "");
  }
  return ListeningSocket{.socket = std::move(listener),
                         .address = {address.host, endpoint.port()},
                         .is_ipv6 = endpoint.address().is_v6(),
                         .is_loopback = endpoint.address().is_loopback()};
}

}  // namespace spate::io
