#include "kvcache/changing.h"

#include <cerrno>
#include <cstring>
#include <map>

#include "base/random.h"
#include "kvcache/keys.h"

namespace spate::kvcache {
namespace {

// A smaller part is copied into a request with others. A larger goes alone, from where it lies.
constexpr size_t max_packed_part_bytes = 128 * kib;
constexpr size_t max_packed_bytes = 1 * mib;

Buffer pack(const std::vector<Buffer>& parts, size_t padded_bytes) {
  if (parts.size() == 1) return parts.front();
  Buffer payload = Buffer::allocate_pages(padded_bytes);
  std::byte* next = payload.data();
  for (const Buffer& part : parts) {
    const size_t padded = round_up(part.size(), Buffer::page_bytes);
    std::memcpy(next, part.data(), part.size());
    std::memset(next + part.size(), 0, padded - part.size());
    next += padded;
  }
  return payload;
}

class Putting {
 public:
  Putting(Exchange& exchange, size_t count)
      : exchange_(exchange), outcomes_(count), replicas_left_(count) {}

  void add(size_t index, const wire::KeyDigest& key, const Buffer& bytes) {
    const std::vector<uint32_t> owners = exchange_.owners(key);
    replicas_left_[index] = std::max<size_t>(owners.size(), 1);
    const wire::CacheValue value(bytes.size(),
                                 value_checksum(exchange_.cache().id, key, bytes.span()));
    const uint64_t upload = uploads_.next();
    for (uint32_t number = 0; number < wire::parts_in(value.length()); ++number) {
      const Buffer part =
          bytes.slice(number * wire::cache_part_bytes, wire::part_length(value.length(), number));
      for (const uint32_t disk : owners) add_part(disk, index, {key, upload, value, number}, part);
    }
  }

  std::vector<Result<>> finish() {
    for (auto& [disk, batch] : packed_) send(disk, batch);
    exchange_.finish();
    for (size_t i = 0; i < outcomes_.size(); ++i) {
      if (outcomes_[i] && replicas_left_[i] != 0) outcomes_[i] = fail(EIO, "no disk took it whole");
    }
    return std::move(outcomes_);
  }

 private:
  struct Batch {
    wire::CachePutRequestT request;
    std::vector<size_t> indexes;
    std::vector<Buffer> parts;
    size_t padded_bytes = 0;
  };

  void add_part(uint32_t disk, size_t index, const wire::CachePut& put, const Buffer& part) {
    Batch alone;
    const bool is_packed = part.size() <= max_packed_part_bytes;
    Batch& batch = is_packed ? packed_[disk] : alone;
    const size_t padded = round_up(part.size(), Buffer::page_bytes);
    if (batch.padded_bytes + padded > max_packed_bytes) send(disk, batch);
    batch.request.items.push_back(put);
    batch.indexes.push_back(index);
    batch.parts.push_back(part);
    batch.padded_bytes += padded;
    send(disk, alone);
  }

  void send(uint32_t disk, Batch& waiting) {
    if (waiting.indexes.empty()) return;
    Batch batch = std::exchange(waiting, {});
    exchange_.send(disk, std::move(batch.request),
                   std::bind_front(&Putting::on_reply, this, std::move(batch.indexes)),
                   pack(batch.parts, batch.padded_bytes));
  }

  void on_reply(const std::vector<size_t>& indexes, Result<wire::CachePutReplyT> reply) {
    if (reply && reply->codes.size() != indexes.size()) reply = fail(EPROTO, "malformed reply");
    for (size_t i = 0; i < indexes.size(); ++i) {
      if (!reply) {
        outcomes_[indexes[i]] = fail(reply.error());
      } else if (reply->codes[i] == 0) {
        --replicas_left_[indexes[i]];
      } else if (reply->codes[i] != EINPROGRESS) {
        outcomes_[indexes[i]] = fail(Error{reply->codes[i], reply->message});
      }
    }
  }

  Exchange& exchange_;
  Random uploads_{unique_id()};
  std::vector<Result<>> outcomes_;
  std::vector<uint32_t> replicas_left_;
  std::map<uint32_t, Batch> packed_;
};

}  // namespace

std::vector<Result<>> put_values(Exchange& exchange, std::span<const wire::KeyDigest> keys,
                                 std::span<const Buffer> values) {
  Putting putting(exchange, keys.size());
  for (size_t i = 0; i < keys.size(); ++i) putting.add(i, keys[i], values[i]);
  return putting.finish();
}

Result<> delete_values(Exchange& exchange, std::span<const wire::KeyDigest> keys,
                       std::vector<bool>& found) {
  Result<> outcome;
  const auto send = [&](uint32_t disk, std::vector<size_t> indexes) {
    wire::CacheDeleteRequestT request;
    for (const size_t index : indexes) request.keys.push_back(keys[index]);
    exchange.send(disk, std::move(request),
                  [&, indexes = std::move(indexes)](Result<wire::CacheDeleteReplyT> reply) {
                    if (!reply) outcome = fail(reply.error());
                    for (size_t i = 0; reply && i < std::min(indexes.size(), reply->found.size());
                         ++i) {
                      if (reply->found[i]) found[indexes[i]] = true;
                    }
                  });
  };
  std::map<uint32_t, std::vector<size_t>> batches;
  for (size_t i = 0; i < keys.size(); ++i) {
    for (const uint32_t disk : exchange.owners(keys[i])) {
      std::vector<size_t>& batch = batches[disk];
      if (batch.size() == wire::max_cache_items) send(disk, std::exchange(batch, {}));
      batch.push_back(i);
    }
  }
  for (auto& [disk, batch] : batches) send(disk, std::move(batch));
  exchange.finish();
  return outcome;
}

}  // namespace spate::kvcache
