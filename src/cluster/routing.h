// One version of the routing, indexed for look-up. Immutable, so threads may share it.
#pragma once

#include <memory>
#include <string_view>
#include <unordered_map>

#include "wire/cluster.h"

namespace spate::cluster {

class Routing {
 public:
  Routing() : Routing(wire::RoutingT()) {}
  explicit Routing(wire::RoutingT message);

  const wire::RoutingT& message() const { return message_; }
  RoutingVersion version() const { return message_.version; }

  // Each is null for an id that this version does not know.
  const wire::ChainT* chain(ChainId id) const;
  const wire::ChainTableT* table(ChainTableId id) const;
  const wire::NodeRouteT* node(NodeId id) const;
  const wire::CacheT* cache(CacheId id) const;
  const wire::CacheT* cache(std::string_view name) const;
  const wire::CacheCatalogT& caches() const { return *message_.caches; }

  // Whether the node is down, and no other has come up at its address.
  bool is_vacant(const wire::NodeRouteT& node) const;
  // Whether an operator has given up the chain's last replica. Nothing on it can ever be read or
  // written again, and nothing is left to cut.
  bool is_lost(ChainId id) const;
  // That of the chain's table.
  uint32_t min_replicas(ChainId chain) const;

 private:
  wire::RoutingT message_;
  std::unordered_map<ChainId, size_t> chain_positions_;
  std::unordered_map<NodeId, size_t> node_positions_;
  std::unordered_map<ChainId, uint32_t> min_replicas_;
};

using RoutingPtr = std::shared_ptr<const Routing>;

}  // namespace spate::cluster
