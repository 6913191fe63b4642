#include "chunk/overlay.h"

#include <cstring>

namespace spate::chunk {

Result<std::optional<std::string>> Overlay::get(std::string_view key) {
  const auto found = keys_.find(key);
  if (found == keys_.end()) return index_.get(key);
  return found->second.value;
}

Result<> Overlay::scan(std::string_view begin, std::string_view end, const Visitor& visit) {
  auto own = keys_.lower_bound(begin);
  bool goes_on = true;
  const auto visit_own_before = [&](std::string_view bound) -> Result<> {
    for (; goes_on && own != keys_.end() && own->first < bound; ++own) {
      if (own->second.value) goes_on = SPATE_TRY(visit(own->first, *own->second.value));
    }
    return {};
  };
  SPATE_TRY(index_.scan(begin, end, [&](auto key, auto value) -> Result<bool> {
    SPATE_TRY(visit_own_before(key));
    const bool is_replaced = own != keys_.end() && own->first == key;
    if (goes_on && !is_replaced) goes_on = SPATE_TRY(visit(key, value));
    return goes_on;
  }));
  return visit_own_before(end);
}

void Overlay::read(uint64_t offset, Buffer into, Callback<> done) {
  const uint64_t first = offset / block_bytes;
  const size_t count = into.size() / block_bytes;
  BlockContents held;
  for (auto at = blocks_.lower_bound(first); at != blocks_.end() && at->first < first + count;
       ++at) {
    held.emplace(at->first, at->second.value);
  }
  if (held.empty()) return disk_.read(offset, std::move(into), std::move(done));

  const bool holds_all = held.size() == count;
  auto patch = [first, into, held = std::move(held),
                done = std::move(done)](Result<> read) mutable {
    for (const auto& [block, bytes] : held) {
      std::memcpy(into.data() + (block - first) * block_bytes, bytes.data(), block_bytes);
    }
    done(std::move(read));
  };
  if (!holds_all) return disk_.read(offset, std::move(into), std::move(patch));
  scheduler_.post([patch = std::move(patch)]() mutable { patch({}); });
}

void Overlay::apply(uint64_t sequence, JournalEntry entry) {
  for (auto& [key, value] : entry.batch) keys_[std::move(key)] = {std::move(value), sequence};
  for (auto& [block, bytes] : entry.carried) blocks_[block] = {std::move(bytes), sequence};
  for (const uint64_t block : entry.revoked) blocks_.erase(block);
}

JournalEntry Overlay::sum() const {
  JournalEntry entry;
  for (const auto& [key, held] : keys_) entry.batch.push_back({key, held.value});
  for (const auto& [block, held] : blocks_) {
    entry.carried.emplace_hint(entry.carried.end(), block, held.value);
  }
  return entry;
}

void Overlay::forget_through(uint64_t sequence) {
  const auto is_taken_in = [sequence](const auto& pair) {
    return pair.second.sequence <= sequence;
  };
  std::erase_if(keys_, is_taken_in);
  std::erase_if(blocks_, is_taken_in);
}

}  // namespace spate::chunk
