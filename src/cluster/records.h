// The manager's records, and their place in the store: every key that starts with 'c'.
#pragma once

#include <optional>
#include <vector>

#include "base/result.h"
#include "kv/store.h"
#include "wire/cluster_records_generated.h"

namespace spate::cluster {

// All of the records, or those that have changed. Nodes and chains are in order of id.
struct Records {
  wire::ClusterRecordT cluster;
  std::vector<wire::NodeRecordT> nodes;
  std::vector<wire::ChainRecordT> chains;
  // To be deleted. No saved chain may still list them, or a disk that `nodes` no longer have.
  std::vector<NodeId> forgotten_nodes;
  std::optional<wire::CacheCatalogT> caches;
  // If these are only the changes, the version that the store must have reached.
  RoutingVersion changed_since{};
};

// Whether it is in a state that the manager can have left it in.
bool is_well_formed(const wire::ChainRecordT& chain, const wire::ClusterRecordT& cluster);

// Nothing in a new store.
Result<std::optional<wire::ClusterRecordT>> read_cluster(kv::Transaction& transaction);
// Has the next manager check the records against what the storage nodes remember.
Result<> mark_restored(kv::Transaction& transaction);

// The cluster's id is none in a new store. Otherwise every chain is well formed, on disks of known
// nodes, and the ids of chains have no gap, which would shift the layout of files. EBADMSG if not.
Result<Records> load_records(kv::Store& store);

// May take several transactions. They are ordered so that whichever of them commit before a crash,
// the store holds records that load. Safe to repeat. EREMCHG if the store is behind
// `changed_since`.
Result<> save_records(kv::Store& store, const Records& records);

}  // namespace spate::cluster
