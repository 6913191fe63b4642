// What lets the child of a fork() connect afresh, whatever the parent's other threads were doing.
// The child must leave alone every object that it inherited. Thread-safe.
#pragma once

#include <sys/socket.h>

namespace spate {

// No fork happens while one of these is alive. Hold one around any use of a lock or a lazily made
// object that the whole process shares, a library's included. They may nest.
class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();
};

// A stream socket that is closed on exec, and also in the child of a fork, which would otherwise
// keep the connection open after its owner has closed it or died. Fails as socket(2) does.
int open_private_socket(int family, int flags = 0);
// The same for accept4(2). The listener must not block.
int accept_private_socket(int listener, sockaddr* peer, socklen_t* peer_size);

// For a process that is exiting with clients still at work: parks every other thread at its next
// ForkGuard, so that none is inside a library while that is torn down.
void park_guarded_threads();

}  // namespace spate
