#include "io/page_loans.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>

#include "base/files.h"

namespace spate::io {
namespace {

// Loans are outside the lanes' budgets, since a receipt may lie behind a request that waits for
// memory. Past these limits bytes are copied, so a silent peer holds nobody up.
constexpr size_t max_lent_to_one_bytes = 32 * mib;
constexpr size_t max_lent_in_all_bytes = 128 * mib;
std::atomic<size_t> lent_in_all_bytes = 0;

// Pages reach a socket only by way of a pipe. Each thread has one, which is empty between calls.
class PagePipe {
 public:
  PagePipe() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return;
    outlet_ = FileDescriptor(ends[0]);
    inlet_ = FileDescriptor(ends[1]);
    drain_ = FileDescriptor(open("/dev/null", O_WRONLY | O_CLOEXEC));
    // splice(2) has no MSG_NOSIGNAL.
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGPIPE);
    works_ = drain_.valid() && fcntl(inlet_.get(), F_SETPIPE_SZ, int{1 * mib}) > 0 &&
             pthread_sigmask(SIG_BLOCK, &signals, nullptr) == 0;
  }

  ssize_t send(int socket, const Buffer& bytes) {
    const iovec pages{bytes.data(), bytes.size()};
    const ssize_t piped = works_ ? vmsplice(inlet_.get(), &pages, 1, SPLICE_F_NONBLOCK) : -1;
    // Some sandboxes forbid the call.
    if (piped <= 0) return ::send(socket, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);

    const ssize_t sent = pour(socket, piped);
    const int cause = errno;
    const ssize_t left = piped - std::max<ssize_t>(sent, 0);
    if (left > 0 && pour(drain_.get(), left) != left) works_ = false;
    errno = cause;
    return sent;
  }

 private:
  ssize_t pour(int into, ssize_t count) const {
    return splice(outlet_.get(), nullptr, into, nullptr, count, SPLICE_F_NONBLOCK);
  }

  FileDescriptor outlet_;
  FileDescriptor inlet_;
  FileDescriptor drain_;
  bool works_ = false;
};

}  // namespace

bool PageLoans::lend(uint64_t call_id, const Buffer& bytes) {
  if (bytes.size() < min_loan_bytes || !bytes.is_pooled() || lent_bytes_ >= max_lent_to_one_bytes ||
      lent_in_all_bytes >= max_lent_in_all_bytes) {
    return false;
  }
  loans_.push_back({call_id, bytes});
  lent_bytes_ += bytes.size();
  lent_in_all_bytes += bytes.size();
  return true;
}

void PageLoans::repay(uint64_t call_id) {
  if (std::ranges::find(loans_, call_id, &Loan::call_id) == loans_.end()) return;
  while (loans_.front().call_id != call_id) drop_first();
  while (!loans_.empty() && loans_.front().call_id == call_id) drop_first();
}

void PageLoans::write_off() {
  while (!loans_.empty()) {
    loans_.front().bytes.forgo_reuse();
    drop_first();
  }
}

void PageLoans::drop_first() {
  lent_bytes_ -= loans_.front().bytes.size();
  lent_in_all_bytes -= loans_.front().bytes.size();
  loans_.pop_front();
}

ssize_t send_lent(int socket, const Buffer& bytes) {
  thread_local PagePipe pipe;
  return pipe.send(socket, bytes);
}

}  // namespace spate::io
