#include "cluster/routing.h"

#include <algorithm>

namespace spate::cluster {

Routing::Routing(wire::RoutingT message) : message_(std::move(message)) {
  if (!message_.caches) message_.caches = std::make_unique<wire::CacheCatalogT>();
  for (size_t i = 0; i < message_.chains.size(); ++i) chain_positions_[message_.chains[i]->id] = i;
  for (size_t i = 0; i < message_.nodes.size(); ++i) node_positions_[message_.nodes[i]->id] = i;
  for (const auto& table : message_.tables) {
    for (const ChainId chain : table->chains) min_replicas_[chain] = table->min_replicas;
  }
}

bool Routing::is_vacant(const wire::NodeRouteT& node) const {
  return node.state == wire::NodeState::down &&
         std::ranges::none_of(message_.nodes, [&](const auto& other) {
           return other->state == wire::NodeState::up && other->address == node.address;
         });
}

bool Routing::is_lost(ChainId id) const {
  const wire::ChainT* known = chain(id);
  return known != nullptr && known->members.empty();
}

uint32_t Routing::min_replicas(ChainId chain) const {
  const auto found = min_replicas_.find(chain);
  return found == min_replicas_.end() ? 1 : found->second;
}

const wire::ChainT* Routing::chain(ChainId id) const {
  const auto found = chain_positions_.find(id);
  return found == chain_positions_.end() ? nullptr : message_.chains[found->second].get();
}

const wire::ChainTableT* Routing::table(ChainTableId id) const {
  for (const auto& table : message_.tables) {
    if (table->id == id) return table.get();
  }
  return nullptr;
}

const wire::NodeRouteT* Routing::node(NodeId id) const {
  const auto found = node_positions_.find(id);
  return found == node_positions_.end() ? nullptr : message_.nodes[found->second].get();
}

const wire::CacheT* Routing::cache(CacheId id) const {
  const auto found = std::ranges::find(caches().caches, id, &wire::CacheT::id);
  return found == caches().caches.end() ? nullptr : found->get();
}

const wire::CacheT* Routing::cache(std::string_view name) const {
  const auto found = std::ranges::find(caches().caches, name, &wire::CacheT::name);
  return found == caches().caches.end() ? nullptr : found->get();
}

}  // namespace spate::cluster
