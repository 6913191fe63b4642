#include "kv/write_set.h"

#include <algorithm>
#include <cstring>

namespace spate::kv {
namespace {

// As in FoundationDB, a value of another size is cut or padded with zeros.
uint64_t as_counter(const std::optional<std::string>& value) {
  uint64_t counter = 0;
  if (value) std::memcpy(&counter, value->data(), std::min(value->size(), sizeof counter));
  return counter;
}

uint64_t combine(uint64_t counter, WriteSet::Atomic atomic) {
  return atomic.kind == WriteSet::Atomic::Kind::add ? counter + atomic.operand
                                                    : std::max(counter, atomic.operand);
}

}  // namespace

std::optional<std::string> WriteSet::Write::applied_to(
    const std::optional<std::string>& stored) const {
  if (!needs_stored_value()) return replacement;
  uint64_t counter = as_counter(stored);
  for (const Atomic atomic : atomics) counter = combine(counter, atomic);
  return encode_counter(counter);
}

void WriteSet::replace(std::string_view key, std::optional<std::string> value) {
  writes_.insert_or_assign(std::string(key), Write{.replacement = std::move(value)});
}

void WriteSet::apply(std::string_view key, Atomic atomic) {
  const auto [position, is_new] = writes_.try_emplace(std::string(key));
  Write& write = position->second;
  if (is_new ? cleared_until(key) == nullptr : write.needs_stored_value()) {
    write.atomics.push_back(atomic);
  } else {
    write.replacement = encode_counter(combine(as_counter(write.replacement), atomic));
  }
}

void WriteSet::clear_range(KeyRange range) {
  if (range.begin >= range.end) return;
  writes_.erase(writes_.lower_bound(range.begin), writes_.lower_bound(range.end));
  auto other = cleared_.upper_bound(range.begin);
  if (other != cleared_.begin() && std::prev(other)->second >= range.begin) --other;
  while (other != cleared_.end() && other->first <= range.end) {
    if (other->first < range.begin) range.begin = other->first;
    if (other->second > range.end) range.end = other->second;
    other = cleared_.erase(other);
  }
  cleared_.emplace(std::move(range.begin), std::move(range.end));
}

void WriteSet::append(WriteSet later) {
  for (const auto& [begin, end] : later.cleared_) clear_range({begin, end});
  for (auto& [key, write] : later.writes_) {
    if (!write.needs_stored_value()) replace(key, std::move(write.replacement));
    for (const Atomic atomic : write.atomics) apply(key, atomic);
  }
}

const std::string* WriteSet::cleared_until(std::string_view key) const {
  const auto after = cleared_.upper_bound(key);
  if (after == cleared_.begin()) return nullptr;
  const std::string& end = std::prev(after)->second;
  return key < end ? &end : nullptr;
}

bool WriteSet::touches(const KeyRange& range) const {
  const auto write = writes_.lower_bound(range.begin);
  if (write != writes_.end() && write->first < range.end) return true;
  const auto after = cleared_.lower_bound(range.end);
  return after != cleared_.begin() && std::prev(after)->second > range.begin;
}

}  // namespace spate::kv
