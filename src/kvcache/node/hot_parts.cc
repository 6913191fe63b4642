#include "kvcache/node/hot_parts.h"

#include "base/page_pool.h"

namespace spate::kvcache {

Buffer HotParts::find(uint64_t serial, uint32_t part) {
  const auto found = by_name_.find({serial, part});
  if (found == by_name_.end()) return {};
  by_use_.splice(by_use_.end(), by_use_, found->second);
  return found->second->second;
}

void HotParts::add(uint64_t serial, uint32_t part, Buffer bytes) {
  const Name name(serial, part);
  if (by_name_.contains(name)) return;
  held_bytes_ += PagePool::footprint(bytes.size());
  by_name_[name] = by_use_.emplace(by_use_.end(), name, std::move(bytes));
  while (held_bytes_ > capacity_bytes_) erase(by_use_.begin());
}

void HotParts::forget(uint64_t serial) {
  auto next = by_name_.lower_bound({serial, 0});
  while (next != by_name_.end() && next->first.first == serial) erase((next++)->second);
}

void HotParts::erase(Order::iterator part) {
  held_bytes_ -= PagePool::footprint(part->second.size());
  by_name_.erase(part->first);
  by_use_.erase(part);
}

}  // namespace spate::kvcache
