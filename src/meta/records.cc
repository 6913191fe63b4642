#include "meta/records.h"

namespace spate::meta {

Result<uint64_t> read_counter(kv::Transaction& transaction, std::string_view key, kv::Read read) {
  const std::optional<std::string> stored = SPATE_TRY(transaction.get(key, read));
  return stored ? kv::decode_counter(*stored) : 0;
}

Result<std::vector<kv::KeyValue>> Sweep::next_page(kv::Store& store, size_t limit) {
  const auto read = [&](kv::Transaction& transaction) {
    return transaction.get_range({position_, range_.end}, limit, kv::Read::snapshot);
  };
  std::vector<kv::KeyValue> page = SPATE_TRY(kv::transact(store, read));
  position_ = page.size() < limit ? range_.begin : page.back().key + '\0';
  return page;
}

}  // namespace spate::meta
