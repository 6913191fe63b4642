#include "meta/lease_watch.h"

#include <algorithm>

namespace spate::meta {
namespace {

// A longer gap between looks means that this server or its store was stalled, and then clients
// could not renew. They are not charged for it.
Duration max_gap(Duration lifetime) { return std::min<Duration>(10s, lifetime / 4); }

// How long a lease may stand still before its next stage.
Duration patience_with(const Lease& lease) {
  if (lease.expired) return wire::outcome_retention;
  return lease.released || lease.lifetime_ms == 0 ? wire::lease_lifetime : 1ms * lease.lifetime_ms;
}

// The first renewal after a look may have been on its way already; the second cannot.
constexpr uint64_t renewals_for_fresh_list = 2;

}  // namespace

std::vector<ClientId> LeaseWatch::look(const Leases& leases, TimePoint now) {
  const Duration gap = now - last_look_at_;
  last_look_at_ = now;
  ++looks_;
  std::erase_if(watched_, [&](const auto& entry) { return !leases.contains(entry.first); });

  std::vector<ClientId> due;
  for (const auto& [client, lease] : leases) {
    const auto [position, is_new] = watched_.try_emplace(client);
    Watched& watched = position->second;
    auto& looks = watched.looks_by_confirmations;
    // A lease owes nothing to the time before it was taken or revived. If it did, a stream of new
    // clients would hold up reclaiming for ever.
    if (is_new || watched.lease.expired) {
      watched.list_newer_than = looks_ - 1;
      looks.clear();
    }

    const Duration limit = patience_with(lease);
    const bool is_still = !is_new && lease == watched.lease;
    watched.still_for = is_still ? watched.still_for + std::min(gap, max_gap(limit)) : 0s;
    watched.lease = lease;
    if (watched.still_for >= limit) due.push_back(client);

    looks[lease.confirmations] = looks_;
    while (looks.begin()->first + renewals_for_fresh_list <= lease.confirmations) {
      watched.list_newer_than = looks.begin()->second;
      looks.erase(looks.begin());
    }
  }
  return due;
}

uint64_t LeaseWatch::lists_newer_than() const {
  uint64_t look = looks_;
  for (const auto& [client, watched] : watched_) {
    if (is_live(watched.lease)) look = std::min(look, watched.list_newer_than);
  }
  return look;
}

}  // namespace spate::meta
