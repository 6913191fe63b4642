#include "io/tcp_connect.h"

#include "base/fork.h"
#include "io/address.h"
#include "io/asio.h"

namespace spate::io {
namespace {

using asio::ip::tcp;

class Connector : public std::enable_shared_from_this<Connector> {
 public:
  Connector(EventLoop& loop, Duration timeout, Callback<FileDescriptor> done)
      : resolver_(loop.context()),
        socket_(loop.context()),
        timer_(loop.context()),
        timeout_(timeout),
        done_(std::move(done)) {}

  void start(const Result<Address>& address) {
    if (!address) return done_(fail(address.error()));
    std::error_code not_numeric;
    const asio::ip::address numeric = asio::ip::make_address(address->host, not_numeric);
    if (!not_numeric) {
      untried_.emplace_back(numeric, address->port);
      return try_next({});
    }
    resolver_.async_resolve(address->host, std::to_string(address->port),
                            [self = shared_from_this()](std::error_code error,
                                                        const tcp::resolver::results_type& found) {
                              self->untried_.assign(found.begin(), found.end());
                              self->try_next("cannot resolve the host: " + error.message());
                            });
  }

 private:
  void try_next(const std::string& last_cause) {
    if (untried_.empty()) return done_(fail(ENOTCONN, "{}", last_cause));
    const tcp::endpoint endpoint = untried_.front();
    untried_.erase(untried_.begin());

    // Asio's own sockets would be inherited by the application's children.
    const int descriptor = open_private_socket(endpoint.protocol().family());
    if (descriptor < 0) return try_next(error_text(errno));
    socket_ = tcp::socket(socket_.get_executor(), endpoint.protocol(), descriptor);
    timer_.expires_after(timeout_);
    timer_.async_wait([self = shared_from_this()](std::error_code cancelled) {
      if (!cancelled && self->socket_.is_open()) self->socket_.cancel();
    });
    socket_.async_connect(endpoint, [self = shared_from_this()](std::error_code error) {
      self->timer_.cancel();
      if (!error) return self->done_(FileDescriptor(self->socket_.release()));
      const bool timed_out = error == asio::error::operation_aborted;
      self->try_next(timed_out ? error_text(ETIMEDOUT) : error.message());
    });
  }

  tcp::resolver resolver_;
  tcp::socket socket_;
  asio::steady_timer timer_;
  const Duration timeout_;
  Callback<FileDescriptor> done_;
  std::vector<tcp::endpoint> untried_;
};

}  // namespace

void tcp_connect(EventLoop& loop, const std::string& address, Duration timeout,
                 Callback<FileDescriptor> done) {
  loop.post([connector = std::make_shared<Connector>(loop, timeout, std::move(done)),
             parsed = parse_address(address)] { connector->start(parsed); });
}

}  // namespace spate::io
