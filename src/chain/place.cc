#include "chain/place.h"

#include <algorithm>
#include <cerrno>

namespace spate::chain {

Result<Place> find_place(const cluster::Routing& routing, DiskId disk, ChainId chain,
                         std::optional<ChainVersion> expected) {
  const wire::ChainT* known = routing.chain(chain);
  if (known == nullptr) return fail(EREMCHG, "the node does not know chain {} yet", raw(chain));
  if (expected && known->version != *expected) {
    return fail(EREMCHG, "chain {} is at version {} on the node, not {}", raw(chain),
                raw(known->version), raw(*expected));
  }
  Place place{.version = known->version};
  bool found = false;
  uint32_t in_sync = 0;
  for (const wire::ChainMember& member : known->members) {
    if (member.state() == wire::ReplicaState::offline) continue;
    if (found && !place.successor) place.successor = member;
    if (member.disk() == disk) {
      found = true;
      place.state = member.state();
    }
    if (!found) ++place.position;
    if (is_in_sync(member.state())) ++in_sync;
    if (member.state() == wire::ReplicaState::serving) place.tail = member;
  }
  if (!found) return fail(EREMCHG, "disk {:016x} is not active in chain {}", raw(disk), raw(chain));
  place.writable = in_sync >= routing.min_replicas(chain);
  return place;
}

bool is_dismissed(const cluster::Routing& routing, DiskId disk, ChainId chain) {
  const wire::ChainT* known = routing.chain(chain);
  return known != nullptr &&
         std::ranges::find(known->members, disk, &wire::ChainMember::disk) == known->members.end();
}

}  // namespace spate::chain
