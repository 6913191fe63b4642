#include "base/fork.h"

#include <pthread.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <map>
#include <mutex>

namespace spate {
namespace {

// It prefers the writer, or threads that are always encrypting could keep a fork waiting for good.
constexpr pthread_rwlock_t open_gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t fork_gate = open_gate;
// Such a lock cannot be taken twice by one thread.
thread_local unsigned gate_depth = 0;

// Each private socket's inode, by descriptor. Closing one leaves its entry, since the inode shows
// whether the descriptor is still that socket. Never destroyed: threads may outlive main().
std::mutex private_sockets_mutex;
std::map<int, ino_t>* private_sockets = nullptr;

ino_t socket_inode(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

int make_private(int descriptor) {
  if (descriptor < 0) return descriptor;
  const std::lock_guard lock(private_sockets_mutex);
  if (private_sockets == nullptr) private_sockets = new std::map<int, ino_t>;
  if (const ino_t inode = socket_inode(descriptor)) (*private_sockets)[descriptor] = inode;
  return descriptor;
}

void close_fork_gate() {
  if (gate_depth++ == 0) pthread_rwlock_wrlock(&fork_gate);
}

void open_fork_gate() {
  if (--gate_depth == 0) pthread_rwlock_unlock(&fork_gate);
}

void start_forked_child() {
  // Unlocking would not do: the lock knows its owner by a thread id, which has changed.
  fork_gate = open_gate;
  if (--gate_depth > 0) pthread_rwlock_rdlock(&fork_gate);
  if (private_sockets == nullptr) return;
  for (const auto& [descriptor, inode] : *private_sockets) {
    if (socket_inode(descriptor) == inode) close(descriptor);
  }
  private_sockets->clear();
}

[[maybe_unused]] const int fork_handlers =
    pthread_atfork(close_fork_gate, open_fork_gate, start_forked_child);

}  // namespace

ForkGuard::ForkGuard() {
  if (gate_depth++ == 0) pthread_rwlock_rdlock(&fork_gate);
}

ForkGuard::~ForkGuard() { open_fork_gate(); }

int open_private_socket(int family, int flags) {
  const ForkGuard guard;
  return make_private(socket(family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
}

int accept_private_socket(int listener, sockaddr* peer, socklen_t* peer_size) {
  const ForkGuard guard;
  return make_private(accept4(listener, peer, peer_size, SOCK_CLOEXEC));
}

void park_guarded_threads() { close_fork_gate(); }

}  // namespace spate
