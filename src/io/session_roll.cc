#include "io/session_roll.h"

#include <sys/resource.h>

#include <algorithm>
#include <cerrno>

#include "base/log.h"

namespace spate::io {
namespace {

// A new connection gets the time to send its first request.
constexpr Duration min_idle_time = 200ms;
// Choosing whom to close looks at every session.
constexpr Duration closing_interval = 50ms;
constexpr Duration shortage_log_interval = 60s;

// The rest is for the store, the disks and connections to other servers.
size_t descriptors_for_connections() {
  rlimit limit{};
  SPATE_CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
  const size_t all = limit.rlim_cur;
  return all - std::max(all / 8, std::min<size_t>(all / 2, 512));
}

// Clients that are already in wait for these: without replication, none of their writes could end.
bool is_vital(Lane lane) { return lane == Lane::control || lane >= Lane::forward_1; }

}  // namespace

SessionRoll::SessionRoll(size_t max_connections)
    : max_connections_(max_connections != 0 ? max_connections : descriptors_for_connections()) {}

SessionRoll::~SessionRoll() {
  for (const Entry& entry : entries_) {
    if (const auto session = entry.session.lock()) session->abandon();
  }
}

bool SessionRoll::make_room(size_t greeters, TimePoint now) {
  const size_t used = open_ + greeters;
  const size_t comfortable = max_connections_ * 7 / 8;
  if (used > comfortable && now >= next_closing_at_) {
    next_closing_at_ = now + closing_interval;
    close_idlest(used - comfortable + max_connections_ / 32, now);
    if (now >= next_warning_at_) {
      next_warning_at_ = now + shortage_log_interval;
      log::warning(
          "{} of at most {} connections are open, so idle ones are being closed; raise the hard "
          "limit on open files (ulimit -Hn, or LimitNOFILE)",
          used, max_connections_);
    }
  }
  return used < max_connections_;
}

Result<> SessionRoll::admit(Lane lane) const {
  if (is_vital(lane) || open_ < max_connections_ * 15 / 16) return {};
  return fail(EAGAIN, "the server's limit on open files leaves no room for another connection");
}

void SessionRoll::add(const std::shared_ptr<ServerSession>& session,
                      const Greeter::Greeted& greeted) {
  if (entries_.size() == entries_.capacity()) {
    std::erase_if(entries_, [](const Entry& entry) { return entry.session.expired(); });
    entries_.reserve(2 * entries_.size());
  }
  const Worth by_lane = is_vital(greeted.transcript.lane) ? Worth::vital : Worth::ordinary;
  entries_.push_back({session, greeted.hello.heartbeats ? Worth::heartbeats : by_lane});
  ++open_;
}

void SessionRoll::close_idlest(size_t count, TimePoint now) {
  struct Candidate {
    std::pair<Worth, TimePoint> rank;
    std::shared_ptr<ServerSession> session;
  };
  std::vector<Candidate> idle;
  for (const Entry& entry : entries_) {
    std::shared_ptr<ServerSession> session = entry.session.lock();
    if (!session || entry.worth == Worth::heartbeats) continue;
    const TimePoint since = session->idle_since();
    if (since <= now - min_idle_time) idle.push_back({{entry.worth, since}, std::move(session)});
  }
  if (count < idle.size()) {
    std::ranges::nth_element(idle, idle.begin() + static_cast<ptrdiff_t>(count), {},
                             &Candidate::rank);
    idle.resize(count);
  }
  for (const Candidate& candidate : idle) candidate.session->close_if_still_idle();
}

}  // namespace spate::io
