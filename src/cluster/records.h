// The manager's records, and their place in the store: every key that starts with 'c'.
#pragma once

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
};

// The cluster's id is none in a new store. Otherwise ids run from 1 without a gap, and every
// member of a chain is a disk of its node; EBADMSG if not.
Result<Records> load_records(kv::Store& store);

// May take several transactions. They are ordered so that whichever of them commit before a crash,
// the store holds records that load. Safe to repeat.
Result<> save_records(kv::Store& store, const Records& records);

}  // namespace spate::cluster
