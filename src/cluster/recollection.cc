#include "cluster/recollection.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>

#include "cluster/chain_update.h"
#include "cluster/table.h"

namespace spate::cluster {
namespace {

// A routing does not say which members were once complete, or which is on its way out. Without
// that, the manager trusts no offline member, and chooses afresh which one leaves.
Result<std::vector<wire::ChainRecordT>> chains_in(const wire::RoutingT& routing,
                                                  const wire::ClusterRecordT& cluster) {
  std::map<ChainId, ChainTableId> tables;
  for (const auto& table : routing.tables) {
    for (const ChainId chain : table->chains) tables[chain] = table->id;
  }
  std::vector<wire::ChainRecordT> chains;
  for (const auto& chain : routing.chains) {
    wire::ChainRecordT& record = chains.emplace_back();
    record.id = chain->id;
    record.chain_table = tables[chain->id];
    record.version = chain->version;
    record.members = chain->members;
    if (raw(record.id) != chains.size() || !is_well_formed(record, cluster)) {
      return fail(EINVAL, "the node remembers chain {} in an impossible state", raw(chain->id));
    }
  }
  return chains;
}

// A disk may have joined again as part of another node. The newest chain that lists it knows.
std::map<DiskId, NodeId> owners_in(const std::vector<wire::ChainRecordT>& chains) {
  std::vector<const wire::ChainRecordT*> by_age;
  by_age.reserve(chains.size());
  for (const wire::ChainRecordT& chain : chains) by_age.push_back(&chain);
  std::ranges::stable_sort(by_age, {}, &wire::ChainRecordT::version);
  std::map<DiskId, NodeId> owners;
  for (const wire::ChainRecordT* chain : by_age) {
    for (const wire::ChainMember& member : chain->members) owners[member.disk()] = member.node();
  }
  return owners;
}

}  // namespace

bool goes_back_on(const Routing& offered, const wire::RoutingT& remembered) {
  if (offered.message().cluster != remembered.cluster) return false;
  return std::ranges::any_of(remembered.chains, [&](const auto& known) {
    const wire::ChainT* chain = offered.chain(known->id);
    return chain == nullptr || chain->version < known->version;
  });
}

std::unexpected<Error> ask_for_remembered() {
  return fail(ENOMSG,
              "the store may have gone back in time, so the manager needs the routing that "
              "the node remembers; a node of an older release must be upgraded");
}

Result<> Recollection::hear(const wire::HeartbeatRequestT& request) {
  if (!request.remembered) {
    const auto is_heard = [this](const auto& disk) { return heard_.contains(disk->id); };
    if (std::ranges::all_of(request.disks, is_heard)) return {};
    return ask_for_remembered();
  }
  if (request.remembered->cluster == records_.cluster.id) SPATE_TRY(adopt(*request.remembered));
  for (const auto& disk : request.disks) heard_.insert(disk->id);
  return {};
}

Result<> Recollection::adopt(const wire::RoutingT& routing) {
  std::vector<wire::ChainRecordT> chains = SPATE_TRY(chains_in(routing, records_.cluster));
  records_.chains.resize(std::max(records_.chains.size(), chains.size()));
  for (wire::ChainRecordT& chain : chains) {
    wire::ChainRecordT& known = records_.chains[raw(chain.id) - 1];
    if (known.id != chain.id || chain.version > known.version) known = std::move(chain);
  }
  wire::ClusterRecordT& cluster = records_.cluster;
  for (const auto& node : routing.nodes) {
    addresses_[node->id] = node->address;
    cluster.next_node = std::max(cluster.next_node, NodeId{raw(node->id) + 1});
  }
  if (routing.version > cluster.routing_version) {
    cluster.routing_version = routing.version;
    if (routing.caches) records_.caches = *routing.caches;
  }
  return {};
}

std::set<NodeId> Recollection::awaited() const {
  std::set<NodeId> holders;
  std::set<NodeId> settled = excused_;
  for (const wire::ChainRecordT& chain : records_.chains) {
    for (const wire::ChainMember& member : chain.members) {
      if (is_in_sync(member)) holders.insert(member.node());
      if (heard_.contains(member.disk())) settled.insert(member.node());
    }
  }
  std::erase_if(holders, [&](NodeId node) { return settled.contains(node); });
  return holders;
}

std::string Recollection::describe() const {
  std::vector<uint32_t> ids;
  for (const NodeId node : awaited()) ids.push_back(raw(node));
  return fmt::format(
      "the store may have gone back in time, so the manager is waiting to hear from the storage "
      "nodes ({}); start them, or 'spate node excuse' those that cannot be",
      fmt::join(ids, ", "));
}

Records Recollection::records() const {
  Records records = records_;
  std::map<DiskId, NodeId> owners = owners_in(records.chains);
  std::map<NodeId, wire::NodeRecordT> nodes;
  for (wire::NodeRecordT& node : std::exchange(records.nodes, {})) {
    std::erase_if(node.disks, [&](const auto& disk) {
      return owners.contains(disk->id) && owners.at(disk->id) != node.id;
    });
    nodes.emplace(node.id, std::move(node));
  }

  for (const auto& [disk, id] : owners) {
    // A store that went back unannounced may since have given the id to a meta server.
    wire::NodeRecordT& node = nodes[id];
    if (node.role != wire::Role::storage || node.duty == wire::NodeDuty::removed) {
      node = {};
      node.id = id;
      node.role = wire::Role::storage;
      if (addresses_.contains(id)) node.address = addresses_.at(id);
    }
    if (std::ranges::count(node.disks, disk, &wire::DiskRecordT::id) == 0) {
      node.disks.emplace_back(std::make_unique<wire::DiskRecordT>())->id = disk;
    }
  }
  for (auto& [id, node] : nodes) records.nodes.push_back(std::move(node));
  for (wire::ChainRecordT& chain : records.chains) {
    for (wire::ChainMember& member : chain.members) member.mutate_node(owners.at(member.disk()));
  }
  return records;
}

}  // namespace spate::cluster
