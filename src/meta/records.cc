#include "meta/records.h"

#include <algorithm>

#include "meta/keys.h"

namespace spate::meta {

Result<> raise_format(kv::Transaction& transaction, uint32_t version) {
  const auto format = SPATE_TRY(
      read_record<wire::NamespaceFormatT>(transaction, keys::format(), "the file system"));
  if (format && format->version >= version) return {};
  transaction.set(keys::format(), wire::encode_record(wire::NamespaceFormatT{.version = version}));
  return {};
}

Result<uint64_t> read_counter(kv::Transaction& transaction, std::string_view key, kv::Read read) {
  const std::optional<std::string> stored = SPATE_TRY(transaction.get(key, read));
  return stored ? kv::decode_counter(*stored) : 0;
}

Result<> run_batch(kv::Store& store, size_t limit,
                   const std::function<Result<>(kv::Transaction&, size_t limit)>& body) {
  return kv::run_transaction(store, [&](kv::Transaction& transaction) {
    return body(transaction, std::exchange(limit, std::max<size_t>(limit / 2, 1)));
  });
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
