// The loaders that check stored records against themselves and each other. An input is the whole
// of a store: pairs of a key and a record without its envelope, each after two bytes of length.
#include <algorithm>
#include <map>

#include "chunk/records.h"
#include "cluster/records.h"
#include "fuzz/targets.h"
#include "wire/codec.h"

namespace spate::fuzz {
namespace {

using Contents = std::map<std::string, std::string, std::less<>>;

std::string_view take_field(std::string_view& input) {
  if (input.size() < 2) return std::exchange(input, {});
  const size_t length = static_cast<uint8_t>(input[0]) + 256 * static_cast<uint8_t>(input[1]);
  const std::string_view field = input.substr(2, length);
  input.remove_prefix(2 + field.size());
  return field;
}

Contents parse_contents(std::string_view input) {
  Contents contents;
  while (!input.empty()) {
    const std::string key(take_field(input));
    contents[key] = wire::seal_record(Buffer::copy_of(take_field(input)));
  }
  return contents;
}

std::string as_input(const Contents& contents) {
  std::string input;
  const auto add_field = [&](std::string_view field) {
    input += static_cast<char>(field.size() % 256);
    input += static_cast<char>(field.size() / 256);
    input += field;
  };
  for (const auto& [key, stored] : contents) {
    add_field(key);
    add_field(wire::unseal_record(stored, "a seed")->view());
  }
  return input;
}

std::optional<std::string> look_up(const Contents& contents, std::string_view key) {
  const auto found = contents.find(key);
  if (found == contents.end()) return std::nullopt;
  return found->second;
}

// These two do what loading and saving records ask of them, and abort on the rest.
class FakeIndex final : public kv::Index {
 public:
  Contents contents;

  Result<std::optional<std::string>> get(std::string_view key) override {
    return look_up(contents, key);
  }
  Result<> scan(std::string_view, std::string_view, const Visitor&) override { std::abort(); }
  void write(Batch, Callback<>) override { std::abort(); }
};

class FakeStore final : public kv::Store {
 public:
  Contents contents;

  Result<std::unique_ptr<kv::Transaction>> begin() override {
    return std::make_unique<Direct>(contents);
  }

 private:
  class Direct final : public kv::Transaction {
   public:
    explicit Direct(Contents& contents) : contents_(contents) {}

    Result<std::optional<std::string>> get(std::string_view key, kv::Read) override {
      return look_up(contents_, key);
    }
    Result<std::vector<kv::KeyValue>> get_range(const kv::KeyRange& range, size_t limit,
                                                kv::Read) override {
      std::vector<kv::KeyValue> pairs;
      for (auto at = contents_.lower_bound(range.begin);
           at != contents_.end() && at->first < range.end && pairs.size() < limit; ++at) {
        pairs.push_back({at->first, at->second});
      }
      return pairs;
    }
    void set(std::string_view key, std::string_view value) override {
      contents_[std::string(key)] = value;
    }
    void clear(std::string_view key) override { contents_.erase(std::string(key)); }
    void clear_range(const kv::KeyRange&) override { std::abort(); }
    void add(std::string_view, int64_t) override { std::abort(); }
    void max(std::string_view, uint64_t) override { std::abort(); }
    Result<> commit() override { return {}; }

   private:
    Contents& contents_;
  };
};

wire::ChunkKey the_chunk() { return {InodeId{7}, ChainId{1}, ChunkIndex{2}}; }

bool run_chunk_state(std::string_view input) {
  FakeIndex index;
  index.contents = parse_contents(input);
  for (const auto& [key, stored] : index.contents) {
    if (const Result<uint32_t> zone = chunk::parse_zone_key(key)) {
      SPATE_CHECK(chunk::zone_key(*zone).substr(1) == key.substr(1));
    }
    if (const Result<wire::ChunkKey> parsed = chunk::parse_chunk_key(key)) {
      SPATE_CHECK(key.ends_with(chunk::chunk_key(chunk::Range::pending, *parsed).substr(1)));
    }
  }
  const Result<chunk::ChunkState> state = chunk::load_state(index, the_chunk());
  if (!state) return false;

  size_t most_blocks = 0;
  for (const auto& record : {state->committed, state->pending}) {
    if (!record) continue;
    const chunk::Blocks blocks = chunk::blocks_of(record.get());
    SPATE_CHECK(blocks.size() == blocks_touched(0, record->header->length));
    chunk::Record rebuilt;
    rebuilt.checksums = record->checksums;
    rebuilt.extents = chunk::extents_of(blocks);
    SPATE_CHECK(chunk::blocks_of(&rebuilt) == blocks);
    most_blocks += blocks.size();
  }
  SPATE_CHECK(chunk::blocks_only_in(*state, {}).size() <= most_blocks);
  return true;
}

std::vector<std::string> chunk_state_seeds() {
  chunk::Record record;
  record.header = std::make_unique<wire::ChunkHeaderT>();
  record.header->version = {ChainVersion{1}, 5};
  record.header->length = 3 * block_bytes + 1;
  record.extents = {{100, 0, 2}, {7, 3, 1}};
  record.checksums = {1, 2, 0, 4};
  const std::string stored = wire::encode_record(record);
  const std::string committed = chunk::chunk_key(chunk::Range::committed, the_chunk());
  const std::string pending = chunk::chunk_key(chunk::Range::pending, the_chunk());
  return {as_input({{committed, stored}}), as_input({{committed, stored}, {pending, stored}})};
}

// What loads must be safe to follow from a chain to its nodes, and must load again once saved.
bool run_cluster_records(std::string_view input) {
  FakeStore store;
  store.contents = parse_contents(input);
  const Result<cluster::Records> records = cluster::load_records(store);
  if (!records) return false;
  if (records->cluster.id == ClusterId::none) return records->nodes.empty();

  for (const wire::ChainRecordT& chain : records->chains) {
    for (const wire::ChainMember& member : chain.members) {
      SPATE_CHECK(raw(member.node()) >= 1 && raw(member.node()) <= records->nodes.size());
    }
  }
  FakeStore copy;
  SPATE_CHECK(cluster::save_records(copy, *records).has_value());
  const Result<cluster::Records> again = cluster::load_records(copy);
  SPATE_CHECK(again && again->nodes.size() == records->nodes.size());
  SPATE_CHECK(again->chains == records->chains);
  return true;
}

std::vector<std::string> cluster_records_seeds() {
  cluster::Records records;
  records.cluster.id = ClusterId{9};
  records.cluster.replicas = 2;
  wire::ChainRecordT& chain = records.chains.emplace_back();
  chain.id = ChainId{1};
  chain.chain_table = ChainTableId::standard;
  chain.version = ChainVersion{1};
  for (uint32_t id = 1; id <= records.cluster.replicas; ++id) {
    wire::NodeRecordT& node = records.nodes.emplace_back();
    node.id = NodeId{id};
    node.role = wire::Role::storage;
    node.address = "127.0.0.1:7421";
    node.disks.push_back(std::make_unique<wire::DiskRecordT>());
    node.disks.back()->id = DiskId{id};
    chain.members.emplace_back(DiskId{id}, node.id, wire::ReplicaState::serving);
  }
  FakeStore store;
  SPATE_CHECK(cluster::save_records(store, records).has_value());
  return {as_input(store.contents)};
}

}  // namespace

Target chunk_state_target() { return {"chunk_state", run_chunk_state, chunk_state_seeds}; }
Target cluster_records_target() {
  return {"cluster_records", run_cluster_records, cluster_records_seeds};
}

}  // namespace spate::fuzz
