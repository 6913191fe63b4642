// A reliable stream of bytes to one peer, which never blocks. It belongs to one EventLoop. Once it
// is destroyed, it touches no memory that it was given.
#pragma once

#include <sys/uio.h>

#include <span>

#include "base/result.h"

namespace spate::io {

class Link {
 public:
  virtual ~Link() = default;

  // Each moves what it can, which may be nothing, and may alter the vectors. `more` says that
  // other bytes follow at once.
  virtual Result<size_t> receive(std::span<iovec> into) = 0;
  virtual Result<size_t> send(std::span<iovec> pieces, bool more) = 0;

  // Each runs `task` once, later, when the call is worth making. If the link is destroyed first,
  // the task may run or not.
  virtual void when_readable(Task task) = 0;
  virtual void when_writable(Task task) = 0;

  // Whether the peer has closed its end, though what it sent before may still be unread.
  virtual bool has_peer_left() const = 0;
};

}  // namespace spate::io
