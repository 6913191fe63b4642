#include "chain/place.h"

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
  for (const wire::ChainMember& member : known->members) {
    if (member.state() != wire::ReplicaState::serving) continue;
    if (found && !place.successor) place.successor = member;
    found = found || member.disk() == disk;
    if (!found) ++place.position;
    place.tail = member;
  }
  if (!found) return fail(EREMCHG, "disk {:016x} does not serve chain {}", raw(disk), raw(chain));
  return place;
}

}  // namespace spate::chain
