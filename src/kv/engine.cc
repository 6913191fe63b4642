#include "kv/engine.h"

namespace spate::kv {
namespace {

constexpr size_t page_bytes = mib;
constexpr size_t pairs_per_read = 100;
// What a pair costs in a message, beyond its bytes.
constexpr size_t pair_overhead_bytes = 48;

static_assert(page_bytes +
                  pairs_per_read * (max_key_bytes + max_value_bytes + pair_overhead_bytes) <
              max_part_bytes);

class SnapshotCopy final : public Copy {
 public:
  explicit SnapshotCopy(ReadRange read) : read_(std::move(read)) {}

  Result<std::optional<wire::MutationsT>> next() override {
    if (rest_.begin == rest_.end) return std::nullopt;
    return SPATE_TRY(take_page(read_, rest_));
  }

 private:
  const ReadRange read_;
  KeyRange rest_ = KeyRange::with_prefix("");
};

}  // namespace

Result<wire::MutationsT> take_page(const ReadRange& read, KeyRange& rest) {
  // A transaction must have time left after a page, however slow the engine's answers are.
  const TimePoint stop_at = std::chrono::steady_clock::now() + max_transaction_age / 10;
  wire::MutationsT page;
  size_t bytes = 0;
  do {
    std::vector<KeyValue> pairs = SPATE_TRY(read(rest, pairs_per_read));
    rest.begin = pairs.size() < pairs_per_read ? rest.end : key_after(pairs.back().key);
    for (auto& [key, value] : pairs) {
      bytes += key.size() + value.size() + pair_overhead_bytes;
      page.mutations.push_back(std::make_unique<wire::MutationT>(wire::MutationT{
          .kind = wire::MutationKind::set, .key = std::move(key), .operand = std::move(value)}));
    }
  } while (rest.begin != rest.end && bytes < page_bytes &&
           std::chrono::steady_clock::now() < stop_at);
  return page;
}

std::unique_ptr<Copy> copy_snapshot(ReadRange read) {
  return std::make_unique<SnapshotCopy>(std::move(read));
}

Result<bool> is_empty(Store& store) {
  return transact(store, [](Transaction& transaction) -> Result<bool> {
    return SPATE_TRY(transaction.get_range(KeyRange::with_prefix(""), 1, Read::snapshot)).empty();
  });
}

}  // namespace spate::kv
