#include "chain/place.h"

#include <algorithm>
#include <cerrno>

namespace spate::chain {
namespace {

// While a replica moves between two disks of a node, both are members.
size_t nodes_in_sync(const wire::ChainT& chain) {
  size_t nodes = 0;
  for (auto member = chain.members.begin(); member != chain.members.end(); ++member) {
    if (!is_in_sync(member->state())) break;
    nodes += std::ranges::find(chain.members, member->node(), &wire::ChainMember::node) == member;
  }
  return nodes;
}

}  // namespace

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
    if (member.state() == wire::ReplicaState::offline) continue;
    if (found && !place.successor) place.successor = member;
    if (member.disk() == disk) {
      found = true;
      place.state = member.state();
    }
    if (!found) ++place.position;
    if (member.state() == wire::ReplicaState::serving) place.tail = member;
  }
  if (!found) return fail(EREMCHG, "disk {:016x} is not active in chain {}", raw(disk), raw(chain));
  place.writable = nodes_in_sync(*known) >= routing.min_replicas(chain);
  return place;
}

bool is_dismissed(const cluster::Routing& routing, DiskId disk, ChainId chain) {
  const wire::ChainT* known = routing.chain(chain);
  return known != nullptr &&
         std::ranges::find(known->members, disk, &wire::ChainMember::disk) == known->members.end();
}

}  // namespace spate::chain
