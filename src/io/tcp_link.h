// A Link over a TCP socket.
//
// Asio only says when the socket is ready. The transfers are our own non-blocking calls, so that
// once the link is gone, nothing can touch an application's memory.
#pragma once

#include <memory>

#include "base/buffer.h"
#include "base/files.h"
#include "io/event_loop.h"
#include "io/link.h"

namespace spate::io {

// Sets the options that every connection needs, once, before it gets a link.
void tune_socket(int socket);

class TcpLink final : public Link {
 public:
  TcpLink(EventLoop& loop, FileDescriptor socket);
  ~TcpLink() override;

  // Nothing else may be called afterwards.
  FileDescriptor release();
  // As send(), for bytes on loan. See page_loans.h.
  Result<size_t> send_lent(const Buffer& bytes);
  void end_sending();

  Result<size_t> receive(std::span<iovec> into) override;
  Result<size_t> send(std::span<iovec> pieces, bool more) override;
  void when_readable(Task task) override;
  void when_writable(Task task) override;
  bool has_peer_left() const override;

 private:
  struct Socket;
  const std::unique_ptr<Socket> socket_;
};

}  // namespace spate::io
