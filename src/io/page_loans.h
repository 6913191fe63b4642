// Sending without a copy. A socket that is lent pages reads them at any time until the peer has
// taken the bytes, so they are held until the peer says that it has.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <deque>

#include "base/buffer.h"
#include "base/units.h"

namespace spate::io {

// Below this a copy is cheaper.
inline constexpr size_t min_loan_bytes = 64 * kib;

// Those of one connection, in the order of its stream. It belongs to one thread.
class PageLoans {
 public:
  PageLoans() = default;
  PageLoans(const PageLoans&) = delete;
  PageLoans& operator=(const PageLoans&) = delete;
  ~PageLoans() { write_off(); }

  // False if the bytes are to be copied: they are few or not ours, or too much is on loan already.
  bool lend(uint64_t call_id, const Buffer& bytes);
  // The peer has the bytes of this call, and so all those before them.
  void repay(uint64_t call_id);
  // The peer will say no more, though it may still read.
  void write_off();

 private:
  struct Loan {
    uint64_t call_id;
    Buffer bytes;
  };

  void drop_first();

  std::deque<Loan> loans_;
  size_t lent_bytes_ = 0;
};

// As send(2), for bytes on loan and a socket that does not block.
ssize_t send_lent(int socket, const Buffer& bytes);

}  // namespace spate::io
