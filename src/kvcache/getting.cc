#include "kvcache/getting.h"

#include <map>
#include <optional>

#include "base/log.h"
#include "base/random.h"
#include "kvcache/keys.h"

namespace spate::kvcache {
namespace {

// A reply waits for its slowest read, so requests are kept small enough to overlap one another.
constexpr size_t max_get_bytes = 1 * mib;

// Gathers the gets for each disk into requests, and hands each answer to `on_value`.
class GetBatches {
 public:
  using OnValue = std::function<void(uint32_t disk, size_t index, wire::CacheValue)>;

  GetBatches(Exchange& exchange, OnValue on_value)
      : exchange_(exchange), on_value_(std::move(on_value)) {}

  void add(uint32_t disk, size_t index, const wire::CacheGet& get, Buffer landing) {
    Batch& batch = batches_[disk];
    if (batch.indexes.size() == wire::max_cache_items ||
        batch.bytes + landing.size() > max_get_bytes) {
      send(disk, batch);
    }
    batch.request.items.push_back(get);
    batch.indexes.push_back(index);
    batch.bytes += landing.size();
    batch.landing.push_back(std::move(landing));
    if (batch.bytes >= max_get_bytes) send(disk, batch);
  }

  void finish() {
    for (auto& [disk, batch] : batches_) send(disk, batch);
    exchange_.finish();
  }

 private:
  struct Batch {
    wire::CacheGetRequestT request;
    std::vector<size_t> indexes;
    std::vector<Buffer> landing;
    size_t bytes = 0;
  };

  void send(uint32_t disk, Batch& waiting) {
    if (waiting.indexes.empty()) return;
    Batch batch = std::exchange(waiting, {});
    if (batch.bytes == 0) batch.landing.clear();
    auto on_reply = [this, disk,
                     indexes = std::move(batch.indexes)](Result<wire::CacheGetReplyT> reply) {
      if (!reply) log::debug("cache misses: {}", reply.error().message);
      const bool is_whole = reply && reply->values.size() == indexes.size();
      for (size_t i = 0; i < indexes.size(); ++i) {
        on_value_(disk, indexes[i], is_whole ? reply->values[i] : wire::CacheValue());
      }
    };
    exchange_.send(disk, std::move(batch.request), std::move(on_reply), {},
                   std::move(batch.landing));
  }

  Exchange& exchange_;
  const OnValue on_value_;
  std::map<uint32_t, Batch> batches_;
};

class Reading {
 public:
  Reading(Exchange& exchange, std::span<const wire::KeyDigest> keys, std::span<const Buffer> into)
      : exchange_(exchange), keys_(keys), into_(into), lengths_(keys.size()), gets_(keys.size()) {}

  std::vector<uint32_t> run() {
    // Any replica may be the first, so that each of them sees which values are in use.
    const uint32_t replicas = exchange_.cache().replicas;
    const uint64_t first = replicas == 1 ? 0 : unique_id() % replicas;
    for (uint32_t round = 0; round < replicas; ++round) {
      GetBatches batches(exchange_, std::bind_front(&Reading::on_part, this));
      for (size_t i = 0; i < keys_.size(); ++i) {
        if (lengths_[i] != 0) continue;
        const std::vector<uint32_t> owners = exchange_.owners(keys_[i]);
        if (round < owners.size()) ask(batches, owners[(first + round) % owners.size()], i);
      }
      batches.finish();
    }
    report_damage();
    return std::move(lengths_);
  }

 private:
  struct Get {
    uint32_t parts_left = 0;
    // What its parts so far agree on; or a miss, as when it was replaced between two of them.
    std::optional<wire::CacheValue> value;
  };

  void ask(GetBatches& batches, uint32_t disk, size_t index) {
    const Buffer& into = into_[index];
    const uint32_t room = std::min<size_t>(into.size(), wire::max_cache_value_bytes);
    const uint32_t parts = std::max(wire::parts_in(room), 1U);
    gets_[index] = {.parts_left = parts};
    for (uint32_t part = 0; part < parts; ++part) {
      batches.add(disk, index, {keys_[index], part, room},
                  into.slice(part * wire::cache_part_bytes, wire::part_length(room, part)));
    }
  }

  void on_part(uint32_t disk, size_t index, wire::CacheValue value) {
    Get& get = gets_[index];
    if (get.value.value_or(value) != value) value = {};
    get.value = value;
    if (--get.parts_left > 0 || value.length() == 0) return;
    const std::span<const std::byte> bytes = into_[index].span();
    if (value.length() > bytes.size() ||
        value_checksum(exchange_.cache().id, keys_[index], bytes.first(value.length())) ==
            value.checksum()) {
      lengths_[index] = value.length();
    } else if (auto& report = damage_[disk]; report.keys.size() < wire::max_cache_items) {
      report.keys.push_back(keys_[index]);
      report.damaged.push_back(value);
    }
  }

  void report_damage() {
    for (auto& [disk, report] : damage_) {
      log::warning("{} values of the cache {} from node {} fail their checksums",
                   report.keys.size(), exchange_.cache().name, raw(exchange_.disks()[disk].node()));
      exchange_.send(disk, std::move(report), [](const auto&) {});
    }
    exchange_.finish();
  }

  Exchange& exchange_;
  const std::span<const wire::KeyDigest> keys_;
  const std::span<const Buffer> into_;
  std::vector<uint32_t> lengths_;
  std::vector<Get> gets_;
  std::map<uint32_t, wire::CacheDeleteRequestT> damage_;
};

}  // namespace

std::vector<uint32_t> find_values(Exchange& exchange, std::span<const wire::KeyDigest> keys) {
  std::vector<uint32_t> lengths(keys.size());
  GetBatches batches(exchange, [&](uint32_t, size_t index, wire::CacheValue value) {
    lengths[index] = std::max(lengths[index], value.length());
  });
  for (size_t i = 0; i < keys.size(); ++i) {
    for (const uint32_t disk : exchange.owners(keys[i])) batches.add(disk, i, {keys[i], 0, 0}, {});
  }
  batches.finish();
  return lengths;
}

std::vector<uint32_t> read_values(Exchange& exchange, std::span<const wire::KeyDigest> keys,
                                  std::span<const Buffer> into) {
  return Reading(exchange, keys, into).run();
}

}  // namespace spate::kvcache
