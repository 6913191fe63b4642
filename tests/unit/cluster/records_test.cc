#include "cluster/records.h"

#include "cluster/table.h"
#include "kv/rocksdb/embedded_store.h"
#include "support/results.h"
#include "support/scratch_folder.h"

namespace spate::cluster {
namespace {

using testing::fails_with;
using testing::must;

class StoredRecords : public ::testing::Test {
 protected:
  // Three nodes of one disk, whose id is the node's.
  static Records with_chains(uint32_t count) {
    Records records;
    records.cluster.id = ClusterId{9};
    records.cluster.replicas = 3;
    std::vector<wire::ChainMember> members;
    for (uint32_t id = 1; id <= 3; ++id) {
      wire::NodeRecordT& node = records.nodes.emplace_back();
      node.id = NodeId{id};
      node.disks.emplace_back(std::make_unique<wire::DiskRecordT>())->id = DiskId{id};
      members.emplace_back(DiskId{id}, NodeId{id}, wire::ReplicaState::serving);
    }
    for (uint32_t id = 1; id <= count; ++id) {
      wire::ChainRecordT& chain = records.chains.emplace_back();
      chain.id = ChainId{id};
      chain.chain_table = ChainTableId::standard;
      chain.members = members;
    }
    return records;
  }

  testing::ScratchFolder folder;
  std::unique_ptr<kv::Store> store = must(kv::open_embedded_store(folder / "store"));
};

TEST_F(StoredRecords, ANewStoreHasNoCluster) {
  EXPECT_EQ(must(load_records(*store)).cluster.id, ClusterId::none);
}

TEST_F(StoredRecords, TheChainsOfALargeClusterComeBackInOrder) {
  const Records saved = with_chains(180 * 16 * 24 / 3);
  must(save_records(*store, saved));
  const Records loaded = must(load_records(*store));
  EXPECT_TRUE(loaded.cluster == saved.cluster);
  EXPECT_EQ(loaded.nodes.size(), 3);
  EXPECT_TRUE(loaded.chains == saved.chains);
}

TEST_F(StoredRecords, ALostChainIsNamed) {
  Records records = with_chains(3);
  records.chains.erase(records.chains.begin() + 1);
  must(save_records(*store, records));
  EXPECT_TRUE(fails_with(load_records(*store), EBADMSG, "chain 2 is missing"));
}

TEST_F(StoredRecords, AForgottenNodeLeavesAGap) {
  Records records = with_chains(0);
  must(save_records(*store, records));
  must(save_records(*store, {.cluster = records.cluster, .forgotten_nodes = {NodeId{2}}}));
  records.nodes.erase(records.nodes.begin() + 1);
  EXPECT_TRUE(must(load_records(*store)).nodes == records.nodes);
}

TEST_F(StoredRecords, AChainWithoutAServingMemberIsNamed) {
  Records records = with_chains(2);
  for (auto& member : records.chains[1].members) member.mutate_state(wire::ReplicaState::offline);
  must(save_records(*store, records));
  EXPECT_TRUE(fails_with(load_records(*store), EBADMSG, "chain 2"));
}

TEST_F(StoredRecords, ChainsOfOtherTablesAndLostOnesComeBack) {
  Records records = with_chains(3);
  records.chains[1].chain_table = table_with(records.cluster, 5);
  records.chains[2].members.clear();
  must(save_records(*store, records));
  EXPECT_TRUE(must(load_records(*store)).chains == records.chains);
}

TEST_F(StoredRecords, AChainOfAnImpossibleTableIsNamed) {
  // The second would have the standard table's replicas.
  for (const uint32_t table : {0, 4, 7}) {
    Records records = with_chains(2);
    records.chains[1].chain_table = ChainTableId{table};
    must(save_records(*store, records));
    EXPECT_TRUE(fails_with(load_records(*store), EBADMSG, "chain 2"));
  }
}

TEST_F(StoredRecords, AChainOnAnUnknownDiskIsNamed) {
  Records records = with_chains(3);
  records.chains[2].members[0].mutate_disk(DiskId{77});
  must(save_records(*store, records));
  EXPECT_TRUE(fails_with(load_records(*store), EBADMSG, "chain 3"));
}

TEST_F(StoredRecords, ALostClusterRecordDoesNotMakeTheStoreLookNew) {
  must(save_records(*store, with_chains(1)));
  must(kv::run_transaction(*store, [](kv::Transaction& transaction) -> Result<> {
    transaction.clear("ci");
    return {};
  }));
  EXPECT_TRUE(fails_with(load_records(*store), EBADMSG, "the cluster's record"));
}

}  // namespace
}  // namespace spate::cluster
