// A server's sessions, counted against the descriptors that they may use. As those run short it
// closes the sessions that have been idle longest, whose clients connect again when they need to.
// It belongs to the loop that accepts.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "io/greeter.h"
#include "io/server_session.h"

namespace spate::io {

class SessionRoll {
 public:
  // Zero means what the process's limit on descriptors leaves room for.
  explicit SessionRoll(size_t max_connections);
  // A socket must not outlive its loop, though another loop's queue may still refer to its session.
  ~SessionRoll();

  // Whether one more connection may be accepted, besides `greeters` that are not sessions yet.
  bool make_room(size_t greeters, TimePoint now);
  // The last of the room is kept for heartbeats, leases and replication. Others get EAGAIN.
  Result<> admit(Lane lane) const;

  void add(const std::shared_ptr<ServerSession>& session, const Greeter::Greeted& greeted);
  // Thread-safe.
  void note_ended() { --open_; }

 private:
  // In the order in which they are closed.
  enum class Worth { ordinary, vital, heartbeats };

  struct Entry {
    std::weak_ptr<ServerSession> session;
    Worth worth;
  };

  void close_idlest(size_t count, TimePoint now);

  const size_t max_connections_;
  std::atomic<size_t> open_ = 0;
  std::vector<Entry> entries_;
  TimePoint next_closing_at_;
  TimePoint next_warning_at_;
};

}  // namespace spate::io
