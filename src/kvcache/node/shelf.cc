#include "kvcache/node/shelf.h"

namespace spate::kvcache {
namespace {

uint64_t stored_bytes(const Entry& entry) {
  return round_up(entry.record.value.length(), block_bytes);
}

}  // namespace

Entry* Shelf::find(const wire::KeyDigest& key) {
  const auto found = slots_.find(key);
  return found == slots_.end() ? nullptr : &found->second.entry;
}

const Entry* Shelf::after(const std::optional<wire::KeyDigest>& key) const {
  const auto found = key ? slots_.upper_bound(*key) : slots_.begin();
  return found == slots_.end() ? nullptr : &found->second.entry;
}

const Entry& Shelf::add(Entry entry) {
  const auto [place, is_new] = slots_.try_emplace(entry.key);
  SPATE_CHECK(is_new);
  Slot& slot = place->second;
  slot.entry = std::move(entry);
  slot.in_use_order = by_use_.insert(by_use_.end(), &slot.entry);
  slot.in_age_order = by_age_.insert(by_age_.end(), &slot.entry);
  ++tally[Count::entries];
  tally[Count::used_bytes] += stored_bytes(slot.entry);
  return slot.entry;
}

Entry Shelf::take(const wire::KeyDigest& key) {
  const auto node = slots_.extract(key);
  SPATE_CHECK(!node.empty());
  Slot& slot = node.mapped();
  by_use_.erase(slot.in_use_order);
  by_age_.erase(slot.in_age_order);
  --tally[Count::entries];
  tally[Count::used_bytes] -= stored_bytes(slot.entry);
  return std::move(slot.entry);
}

void Shelf::touch(const wire::KeyDigest& key, uint64_t use) {
  Slot& slot = slots_.at(key);
  slot.entry.last_use = use;
  by_use_.splice(by_use_.end(), by_use_, slot.in_use_order);
}

}  // namespace spate::kvcache
