#include "cluster/records.h"

#include <algorithm>
#include <cerrno>

#include "wire/cluster.h"
#include "wire/codec.h"

namespace spate::cluster {
namespace {

constexpr std::string_view cluster_key = "ci";
constexpr std::string_view node_prefix = "cn";
constexpr std::string_view chain_prefix = "cc";

constexpr size_t batch_bytes = kv::max_transaction_bytes / 10;

// Big-endian, so that keys sort by id.
std::string key_for(std::string_view prefix, uint32_t id) {
  std::string key(prefix);
  for (int shift = 24; shift >= 0; shift -= 8) key += static_cast<char>(id >> shift);
  return key;
}

// A page a transaction is consistent, because only the manager writes these keys.
template <class Record>
Result<std::vector<Record>> load_all(kv::Store& store, std::string_view prefix,
                                     std::string_view noun) {
  constexpr size_t page_records = 1000;
  std::vector<Record> records;
  kv::KeyRange range = kv::KeyRange::with_prefix(prefix);
  const auto read_page = [&](kv::Transaction& transaction) {
    return transaction.get_range(range, page_records, kv::Read::snapshot);
  };
  while (true) {
    const std::vector<kv::KeyValue> page = SPATE_TRY(kv::transact(store, read_page));
    for (const kv::KeyValue& pair : page) {
      const size_t id = records.size() + 1;
      const std::string name = fmt::format("the record of {} {}", noun, id);
      records.push_back(SPATE_TRY(wire::decode_record<Record>(pair.value, name)));
      if (raw(records.back().id) != id) return fail(EBADMSG, "{} is missing from the store", name);
    }
    if (page.size() < page_records) return records;
    range.begin = page.back().key + '\0';
  }
}

bool is_consistent(const wire::ChainRecordT& chain, const Records& records) {
  const auto is_known = [&](const wire::ChainMember& member) {
    if (member.node() == NodeId::none || raw(member.node()) > records.nodes.size()) return false;
    return std::ranges::any_of(records.nodes[raw(member.node()) - 1].disks,
                               [&](const auto& disk) { return disk->id == member.disk(); });
  };
  return chain.chain_table == ChainTableId::standard &&
         chain.members.size() == records.cluster.replicas &&
         std::ranges::all_of(chain.members, is_known);
}

}  // namespace

Result<Records> load_records(kv::Store& store) {
  const auto read_cluster = [](kv::Transaction& transaction) {
    return transaction.get(cluster_key, kv::Read::snapshot);
  };
  const std::optional<std::string> stored = SPATE_TRY(kv::transact(store, read_cluster));
  Records records;
  if (stored) {
    records.cluster =
        SPATE_TRY(wire::decode_record<wire::ClusterRecordT>(*stored, "the cluster's record"));
  }
  records.nodes = SPATE_TRY(load_all<wire::NodeRecordT>(store, node_prefix, "node"));
  records.chains = SPATE_TRY(load_all<wire::ChainRecordT>(store, chain_prefix, "chain"));
  if (!stored && records.nodes.empty() && records.chains.empty()) return records;

  if (records.cluster.id == ClusterId::none || records.cluster.replicas == 0 ||
      records.cluster.replicas > wire::max_replicas) {
    return fail(EBADMSG, "the cluster's record is missing from the store, or makes no sense");
  }
  for (const wire::ChainRecordT& chain : records.chains) {
    if (is_consistent(chain, records)) continue;
    return fail(EBADMSG, "the record of chain {} does not fit those of the cluster and its nodes",
                raw(chain.id));
  }
  return records;
}

Result<> save_records(kv::Store& store, const Records& records) {
  // Each record refers only to those before it.
  std::vector<kv::KeyValue> pairs{{std::string(cluster_key), wire::encode_record(records.cluster)}};
  for (const wire::NodeRecordT& node : records.nodes) {
    pairs.push_back({key_for(node_prefix, raw(node.id)), wire::encode_record(node)});
  }
  for (const wire::ChainRecordT& chain : records.chains) {
    pairs.push_back({key_for(chain_prefix, raw(chain.id)), wire::encode_record(chain)});
  }

  size_t begin = 0;
  size_t end = 0;
  const auto write_batch = [&](kv::Transaction& transaction) -> Result<> {
    for (size_t i = begin; i < end; ++i) transaction.set(pairs[i].key, pairs[i].value);
    return {};
  };
  for (; begin < pairs.size(); begin = end) {
    for (size_t bytes = 0; end < pairs.size() && bytes < batch_bytes; ++end) {
      bytes += pairs[end].key.size() + pairs[end].value.size();
    }
    SPATE_TRY(kv::run_transaction(store, write_batch));
  }
  return {};
}

}  // namespace spate::cluster
