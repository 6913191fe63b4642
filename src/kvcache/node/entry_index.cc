#include "kvcache/node/entry_index.h"

#include <array>
#include <cerrno>
#include <cstring>

#include "base/log.h"
#include "wire/codec.h"

namespace spate::kvcache {
namespace {

constexpr std::string_view disk_key = "d";
constexpr std::string_view entry_prefix = "e";
constexpr std::string_view entries_end = "f";

// The cache, and the two halves of the digest.
using EntryName = std::array<uint64_t, 3>;

std::string entry_key(CacheId cache, const wire::KeyDigest& key) {
  const EntryName name{raw(cache), key.high(), key.low()};
  return std::string(entry_prefix).append(reinterpret_cast<const char*>(name.data()), sizeof name);
}

}  // namespace

Result<std::optional<wire::CacheDiskRecordT>> EntryIndex::load_disk() {
  const std::optional<std::string> stored = SPATE_TRY(index_.get(disk_key));
  if (!stored) return std::nullopt;
  return SPATE_TRY(wire::decode_record<wire::CacheDiskRecordT>(*stored, "the cache's disk record"));
}

Result<> EntryIndex::load_entries(const Visitor& visit) {
  const auto decode = [&](std::string_view key, std::string_view stored) -> Result<bool> {
    EntryName name{};
    key.remove_prefix(entry_prefix.size());
    if (key.size() != sizeof name) return fail(EBADMSG, "a cache entry has a malformed key");
    std::memcpy(name.data(), key.data(), sizeof name);
    visit(CacheId{name[0]}, {name[1], name[2]},
          SPATE_TRY(wire::decode_record<wire::CacheEntryRecordT>(stored, "a cache entry")));
    return true;
  };
  return index_.scan(entry_prefix, entries_end, decode);
}

void EntryIndex::set_disk(const wire::CacheDiskRecordT& record) {
  batch_.push_back({std::string(disk_key), wire::encode_record(record)});
}

void EntryIndex::set(CacheId cache, const wire::KeyDigest& key,
                     const wire::CacheEntryRecordT& record) {
  batch_.push_back({entry_key(cache, key), wire::encode_record(record)});
}

void EntryIndex::erase(CacheId cache, const wire::KeyDigest& key) {
  batch_.push_back({entry_key(cache, key), std::nullopt});
}

void EntryIndex::commit(Callback<> done) {
  waiters_.push_back(std::move(done));
  if (!std::exchange(is_writing_, true)) scheduler_.post([this] { write(); });
}

void EntryIndex::write() {
  auto finish = [this, waiters = std::exchange(waiters_, {})](const Result<>& written) mutable {
    if (!written && !fault_) {
      fault_ = fail_about("the cache's index cannot be written", written.error()).error();
      log::error("{}; the disk holds no caches until its node restarts", fault_->message);
    }
    for (Callback<>& waiter : waiters) waiter(fault_ ? fail(*fault_) : Result<>());
    is_writing_ = !waiters_.empty();
    if (is_writing_) scheduler_.post([this] { write(); });
  };
  kv::Index::Batch batch = std::exchange(batch_, {});
  if (fault_ || batch.empty()) return finish({});
  index_.write(std::move(batch), std::move(finish));
}

}  // namespace spate::kvcache
