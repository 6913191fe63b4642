#include "cluster/records.h"

#include <algorithm>
#include <cerrno>
#include <map>
#include <optional>

#include "base/log.h"
#include "cluster/chain_update.h"
#include "cluster/table.h"
#include "wire/cluster.h"
#include "wire/codec.h"

namespace spate::cluster {
namespace {

constexpr std::string_view cluster_key = "ci";
constexpr std::string_view caches_key = "ck";
constexpr std::string_view node_prefix = "cn";
constexpr std::string_view chain_prefix = "cc";

constexpr size_t batch_bytes = kv::max_transaction_bytes / 10;

// Big-endian, so that keys sort by id.
std::string key_for(std::string_view prefix, uint32_t id) {
  std::string key(prefix);
  for (int shift = 24; shift >= 0; shift -= 8) key += static_cast<char>(id >> shift);
  return key;
}

uint32_t id_in(std::string_view key) {
  uint32_t id = 0;
  for (const char byte : key.substr(node_prefix.size())) id = id << 8 | static_cast<uint8_t>(byte);
  return id;
}

template <class Record>
Result<std::optional<Record>> load_one(kv::Store& store, std::string_view key,
                                       std::string_view name) {
  const auto read = [key](kv::Transaction& transaction) {
    return transaction.get(key, kv::Read::snapshot);
  };
  const std::optional<std::string> stored = SPATE_TRY(kv::transact(store, read));
  if (!stored) return std::nullopt;
  return SPATE_TRY(wire::decode_record<Record>(*stored, name));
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
      const uint32_t id = id_in(pair.key);
      const std::string name = fmt::format("the record of {} {}", noun, id);
      records.push_back(SPATE_TRY(wire::decode_record<Record>(pair.value, name)));
      if (raw(records.back().id) != id) return fail(EBADMSG, "{} has another's id", name);
    }
    if (page.size() < page_records) return records;
    range.begin = page.back().key + '\0';
  }
}

bool has_known_disks(const wire::ChainRecordT& chain, const std::map<DiskId, NodeId>& owners) {
  return std::ranges::all_of(chain.members, [&](const wire::ChainMember& member) {
    const auto owner = owners.find(member.disk());
    return owner != owners.end() && owner->second == member.node();
  });
}

Result<> check_references(const Records& records) {
  std::map<DiskId, NodeId> owners;
  for (const wire::NodeRecordT& node : records.nodes) {
    if (node.duty == wire::NodeDuty::removed) continue;
    for (const auto& disk : node.disks) {
      if (owners.emplace(disk->id, node.id).second) continue;
      return fail(EBADMSG, "the record of node {} has another's disk", raw(node.id));
    }
  }
  uint32_t id = 0;
  for (const wire::ChainRecordT& chain : records.chains) {
    if (raw(chain.id) != ++id) {
      return fail(EBADMSG, "the record of chain {} is missing from the store", id);
    }
    if (is_well_formed(chain, records.cluster) && has_known_disks(chain, owners)) continue;
    return fail(EBADMSG, "the record of chain {} does not fit those of the cluster and its nodes",
                id);
  }
  return {};
}

// Without a value, it deletes.
struct Write {
  std::string key;
  std::optional<std::string> value;
};

}  // namespace

bool is_well_formed(const wire::ChainRecordT& chain, const wire::ClusterRecordT& cluster) {
  const auto has_state = [](const auto& member) {
    return member.state() <= wire::ReplicaState::MAX;
  };
  return replicas_in(cluster, chain.chain_table) &&
         (chain.members.empty() || serving_nodes(chain) > 0) &&
         std::ranges::is_partitioned(chain.members, is_in_sync) &&
         std::ranges::all_of(chain.members, has_state);
}

Result<std::optional<wire::ClusterRecordT>> read_cluster(kv::Transaction& transaction) {
  const auto stored = SPATE_TRY(transaction.get(cluster_key, kv::Read::serializable));
  if (!stored) return std::nullopt;
  return SPATE_TRY(wire::decode_record<wire::ClusterRecordT>(*stored, "the cluster's record"));
}

Result<> mark_restored(kv::Transaction& transaction) {
  std::optional<wire::ClusterRecordT> cluster = SPATE_TRY(read_cluster(transaction));
  if (!cluster) return {};
  cluster->restored = true;
  transaction.set(cluster_key, wire::encode_record(*cluster));
  return {};
}

Result<Records> load_records(kv::Store& store) {
  const auto stored = SPATE_TRY(kv::transact(store, read_cluster));
  Records records;
  if (stored) records.cluster = *stored;
  // The files must not be out of reach for the sake of a cache.
  auto caches = load_one<wire::CacheCatalogT>(store, caches_key, "the catalogue of KV caches");
  if (!caches && caches.error().code != EBADMSG) return fail(caches.error());
  if (!caches) log::error("{}, so every cache is dropped", caches.error().message);
  if (caches) records.caches = *std::move(caches);
  records.nodes = SPATE_TRY(load_all<wire::NodeRecordT>(store, node_prefix, "node"));
  records.chains = SPATE_TRY(load_all<wire::ChainRecordT>(store, chain_prefix, "chain"));
  if (!stored && records.nodes.empty() && records.chains.empty()) return records;

  if (records.cluster.id == ClusterId::none || records.cluster.replicas == 0 ||
      records.cluster.replicas > wire::max_replicas ||
      records.cluster.min_replicas > wire::max_replicas) {
    return fail(EBADMSG, "the cluster's record is missing from the store, or makes no sense");
  }
  SPATE_TRY(check_references(records));
  return records;
}

Result<> save_records(kv::Store& store, const Records& records) {
  // Each record refers only to those before it. The cluster's goes with every batch, so that
  // whatever ids and versions the others use are never used again.
  const std::string cluster = wire::encode_record(records.cluster);
  std::vector<Write> writes;
  writes.reserve(records.forgotten_nodes.size() + records.nodes.size() + records.chains.size() + 1);
  for (const NodeId id : records.forgotten_nodes) writes.push_back({key_for(node_prefix, raw(id))});
  for (const wire::NodeRecordT& node : records.nodes) {
    writes.push_back({key_for(node_prefix, raw(node.id)), wire::encode_record(node)});
  }
  for (const wire::ChainRecordT& chain : records.chains) {
    writes.push_back({key_for(chain_prefix, raw(chain.id)), wire::encode_record(chain)});
  }
  if (records.caches) {
    writes.push_back({std::string(caches_key), wire::encode_record(*records.caches)});
  }

  size_t begin = 0;
  size_t end = 0;
  const auto write_batch = [&](kv::Transaction& transaction) -> Result<> {
    // This also makes every batch conflict with every other, so one that timed out cannot land
    // late.
    const auto stored = SPATE_TRY(read_cluster(transaction));
    if (stored.value_or(wire::ClusterRecordT{}).routing_version < records.changed_since) {
      return fail(EREMCHG, "the store has lost commits, as in a failover to a replica that lagged");
    }
    transaction.set(cluster_key, cluster);
    for (size_t i = begin; i < end; ++i) {
      if (writes[i].value) {
        transaction.set(writes[i].key, *writes[i].value);
      } else {
        transaction.clear(writes[i].key);
      }
    }
    return {};
  };
  do {
    begin = end;
    for (size_t bytes = 0; end < writes.size() && bytes < batch_bytes; ++end) {
      bytes += writes[end].key.size() + (writes[end].value ? writes[end].value->size() : 0);
    }
    SPATE_TRY(kv::run_transaction(store, write_batch));
  } while (end < writes.size());
  return {};
}

}  // namespace spate::cluster
