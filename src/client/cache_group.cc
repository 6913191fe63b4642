#include "client/cache_group.h"

#include <cmath>

#include "base/random.h"

namespace spate::client {
namespace {

constexpr Duration greeting_lifetime = 3s;
constexpr Duration suspicion_lifetime = 10s;

}  // namespace

CacheGroup::CacheGroup(const wire::PeerT& self) : own_store_(self.store) {
  members_[own_store_] = {.weight = static_cast<double>(self.size_bytes),
                          .greeted_until = TimePoint::max()};
}

void CacheGroup::set_members(const std::vector<std::unique_ptr<wire::PeerT>>& members,
                             TimePoint now) {
  std::erase_if(suspects_, [&](const auto& suspect) { return suspect.second <= now; });
  std::erase_if(members_, [&](const auto& member) { return member.second.greeted_until <= now; });
  for (const auto& peer : members) {
    const auto [member, is_new] =
        members_.try_emplace(peer->store, peer->address, static_cast<double>(peer->size_bytes));
    if (!is_new && is_suspect(member->second.address, now)) member->second.address = peer->address;
  }
}

void CacheGroup::add_member(const wire::PeerT& member, TimePoint now) {
  if (members_.size() >= wire::max_group_members) return;
  members_.try_emplace(member.store, member.address, static_cast<double>(member.size_bytes),
                       now + greeting_lifetime);
}

const std::string& CacheGroup::keeper_of(uint64_t block_digest) const {
  const Member* best = &members_.at(own_store_);
  double best_score = 0;
  for (const auto& [store, member] : members_) {
    const double draw = std::ldexp(static_cast<double>(mix64(block_digest ^ store) >> 11 | 1), -53);
    const double score = member.weight / -std::log(draw);
    if (score > best_score) std::tie(best, best_score) = std::pair(&member, score);
  }
  return best->address;
}

void CacheGroup::note_failure(const std::string& address, TimePoint now) {
  suspects_[address] = now + suspicion_lifetime;
}

bool CacheGroup::is_suspect(const std::string& address, TimePoint now) const {
  const auto found = suspects_.find(address);
  return found != suspects_.end() && found->second > now;
}

}  // namespace spate::client
