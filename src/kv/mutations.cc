#include "kv/mutations.h"

#include <cerrno>

namespace spate::kv {

wire::MutationsT to_mutations(const WriteSet& writes) {
  using enum wire::MutationKind;
  wire::MutationsT all;
  const auto append = [&](wire::MutationKind kind, std::string key, std::string operand) {
    all.mutations.push_back(std::make_unique<wire::MutationT>(
        wire::MutationT{.kind = kind, .key = std::move(key), .operand = std::move(operand)}));
  };
  for (const auto& [begin, end] : writes.cleared()) append(clear_range, begin, end);
  for (const auto& [key, write] : writes.writes()) {
    if (!write.needs_stored_value()) {
      append(write.replacement ? set : clear, key, write.replacement.value_or(""));
    }
    for (const WriteSet::Atomic atomic : write.atomics) {
      append(atomic.kind == WriteSet::Atomic::Kind::add ? add : max, key,
             encode_counter(atomic.operand));
    }
  }
  return all;
}

Result<> apply(Transaction& transaction, const wire::MutationT& mutation) {
  const std::string& key = mutation.key;
  switch (mutation.kind) {
    case wire::MutationKind::set:
      transaction.set(key, mutation.operand);
      return {};
    case wire::MutationKind::clear:
      transaction.clear(key);
      return {};
    case wire::MutationKind::clear_range:
      transaction.clear_range({key, mutation.operand});
      return {};
    case wire::MutationKind::add:
      transaction.add(key, static_cast<int64_t>(SPATE_TRY(decode_counter(mutation.operand))));
      return {};
    case wire::MutationKind::max:
      transaction.max(key, SPATE_TRY(decode_counter(mutation.operand)));
      return {};
  }
  return fail(EBADMSG, "a change is of the unknown kind {}", raw(mutation.kind));
}

}  // namespace spate::kv
