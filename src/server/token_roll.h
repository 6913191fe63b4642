// A server's copy of the list of tokens that are in force. A meta server takes it from the store,
// and a storage node from a meta server. It lapses unless it is renewed, so a server that is cut
// off cannot go on serving a token that has been revoked. Thread-safe.
#pragma once

#include <mutex>

#include "io/clock.h"
#include "io/rpc.h"

namespace spate::server {

class TokenRoll {
 public:
  explicit TokenRoll(const io::Clock& clock) : clock_(clock) {}

  // EKEYEXPIRED, EKEYREVOKED, or EAGAIN while the roll has lapsed.
  Result<> check(const wire::TokenT& token) const;

  uint64_t generation() const;
  // `roll` answers a request that gave generation(), and was made at `asked_at`. One at a time.
  void renew(wire::RollReplyT roll, TimePoint asked_at);
  // Calls `catch_up` if the asker knows of a newer one.
  Result<io::Reply> answer(const io::Request& request, Task catch_up) const;

 private:
  const io::Clock& clock_;
  mutable std::mutex mutex_;
  uint64_t generation_ = 0;
  std::vector<uint64_t> ids_;
  TimePoint valid_until_ = TimePoint::min();
};

}  // namespace spate::server
