#include "meta/lease_watch.h"

#include <algorithm>

namespace spate::meta {
namespace {

// A longer gap between looks means that this server or its store was stalled, and then clients
// could not renew. They are not charged for it.
constexpr Duration max_gap = 10s;

// The first renewal after a look may have been on its way already; the second cannot.
constexpr uint64_t renewals_for_fresh_list = 2;

}  // namespace

std::vector<ClientId> LeaseWatch::look(const Leases& leases, TimePoint now) {
  const Duration gap = std::min(now - last_look_at_, max_gap);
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

    watched.still_for = is_new || lease != watched.lease ? 0s : watched.still_for + gap;
    watched.lease = lease;
    const Duration limit = lease.expired ? wire::outcome_retention : wire::lease_lifetime;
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
