#include "kvcache/node/store.h"

#include <algorithm>
#include <cerrno>

#include "io/fan_in.h"
#include "kvcache/placement.h"

namespace spate::kvcache {
namespace {

// A read takes a whole block of memory, which the server has not allowed for if the value is short.
constexpr size_t max_items_being_read = 4096;

Result<> check_item_count(size_t count) {
  if (count <= wire::max_cache_items) return {};
  return fail(E2BIG, "a request has {} items; the limit is {}", count, wire::max_cache_items);
}

// Gives the most that the reply can carry.
Result<uint64_t> check_gets(const wire::CacheGetRequestT& request, size_t room_bytes) {
  SPATE_TRY(check_item_count(request.items.size()));
  uint64_t total_bytes = 0;
  for (const wire::CacheGet& get : request.items) {
    if (get.room() > wire::max_cache_value_bytes) return fail(EINVAL, "no value is that long");
    total_bytes += wire::part_length(get.room(), get.part());
  }
  if (total_bytes <= room_bytes) return total_bytes;
  return fail(EINVAL, "a batch gets {} bytes into room for {}", total_bytes, room_bytes);
}

Result<std::vector<Buffer>> split_payload(const wire::CachePutRequestT& request,
                                          const Buffer& payload) {
  SPATE_TRY(check_item_count(request.items.size()));
  std::vector<Buffer> parts;
  size_t offset = 0;
  for (const wire::CachePut& put : request.items) {
    const uint32_t whole = put.value().length();
    const uint32_t length =
        whole <= wire::max_cache_value_bytes ? wire::part_length(whole, put.part()) : 0;
    if (length == 0) return fail(EINVAL, "no value of {} bytes has a part {}", whole, put.part());
    if (offset + length > payload.size()) return fail(EINVAL, "a put comes without its bytes");
    parts.push_back(payload.slice(offset, length));
    offset += round_up(length, block_bytes);
  }
  return parts;
}

}  // namespace

Store::Store(io::Scheduler& scheduler, io::Disk& disk, kv::Index& index, Options options)
    : scheduler_(scheduler),
      disk_(disk),
      options_(std::move(options)),
      room_(scheduler, disk, [this] { collect(); }),
      index_(scheduler, index),
      inventory_(scheduler, disk, room_, index_, options_.memory_bytes),
      uploads_(scheduler, disk, room_, inventory_),
      sweep_(options_.disk, inventory_, index_) {}

Result<std::unique_ptr<Store>> Store::open(io::Scheduler& scheduler, io::Disk& disk,
                                           kv::Index& index, Options options) {
  std::unique_ptr<Store> store(new Store(scheduler, disk, index, std::move(options)));
  SPATE_TRY(store->sweep_.load());
  SPATE_TRY(store->inventory_.load());
  return store;
}

void Store::start() { tick(); }

void Store::follow(const wire::CacheCatalogT& catalog) {
  for (auto& [id, shelf] : inventory_.shelves()) shelf.is_dropped = true;
  for (const auto& cache : catalog.caches) {
    Shelf& shelf = inventory_.shelf(cache->id);
    shelf.share_bytes = share_bytes(*cache, catalog.disks);
    shelf.ttl_ms = cache->ttl_ms;
    shelf.replicas = cache->replicas;
    shelf.is_dropped = false;
  }
  if (sweep_.follow(catalog)) uploads_.cancel({EREMCHG, "the cache's placement has changed"});
  collect();
}

void Store::get(const wire::CacheGetRequestT& request, size_t room_bytes,
                Callback<io::Reply> done) {
  const Result<uint64_t> total_bytes = check_gets(request, room_bytes);
  if (!total_bytes) return done(fail(total_bytes.error()));
  if (*total_bytes > 0) {
    waiting_gets_.emplace_back(request, std::move(done));
    return start_gets();
  }
  Shelf& shelf = inventory_.shelf(request.target.cache());
  wire::CacheGetReplyT reply;
  for (const wire::CacheGet& get : request.items) {
    const Entry* entry = inventory_.use(shelf, get.key());
    reply.values.push_back(entry != nullptr ? entry->record.value : wire::CacheValue());
  }
  done(io::Reply{.message = wire::encode(reply)});
}

void Store::start_gets() {
  while (!waiting_gets_.empty() && items_being_read_ < max_items_being_read) {
    auto [request, done] = std::move(waiting_gets_.front());
    waiting_gets_.pop_front();
    answer_get(request, std::move(done));
  }
}

void Store::answer_get(const wire::CacheGetRequestT& request, Callback<io::Reply> done) {
  struct Answer {
    wire::CacheGetReplyT message;
    std::vector<Buffer> segments;
  };
  const size_t count = request.items.size();
  const auto answer = std::make_shared<Answer>();
  answer->message.values.resize(count);
  answer->segments.resize(count);
  items_being_read_ += count;
  io::FanIn all(scheduler_, [this, count, answer, done = std::move(done)](const Result<>&) mutable {
    items_being_read_ -= count;
    start_gets();
    done(io::Reply{wire::encode(answer->message), std::move(answer->segments)});
  });

  // The cache may have been dropped while the request waited.
  const auto shelf = inventory_.shelves().find(request.target.cache());
  for (size_t i = 0; i < count && shelf != inventory_.shelves().end(); ++i) {
    const wire::CacheGet& get = request.items[i];
    Entry* entry = inventory_.use(shelf->second, get.key());
    if (entry == nullptr) continue;
    const wire::CacheValue value = answer->message.values[i] = entry->record.value;
    if (value.length() > get.room() || get.part() >= wire::parts_in(value.length())) continue;
    inventory_.read(shelf->second, *entry, get.part(),
                    [answer, i, branch = all.branch()](Result<Buffer> bytes) mutable {
                      if (!bytes) answer->message.values[i] = {};
                      answer->segments[i] = std::move(bytes).value_or(Buffer());
                      branch({});
                    });
  }
}

void Store::put(const wire::CachePutRequestT& request, const Buffer& payload,
                Callback<wire::CachePutReplyT> done) {
  const Result<std::vector<Buffer>> parts = split_payload(request, payload);
  if (!parts) return done(fail(parts.error()));
  const auto reply = std::make_shared<wire::CachePutReplyT>();
  reply->codes.resize(parts->size());

  io::FanIn all(scheduler_, [this, reply, done = std::move(done)](const Result<>&) mutable {
    if (std::ranges::count(reply->codes, 0) == 0) return done(std::move(*reply));
    index_.commit([reply, done = std::move(done)](const Result<>& committed) mutable {
      if (!committed) return done(fail(committed.error()));
      done(std::move(*reply));
    });
  });
  for (size_t i = 0; i < parts->size(); ++i) {
    uploads_.add_part(request.target.cache(), request.items[i], (*parts)[i],
                      [reply, i, branch = all.branch()](const Result<>& outcome) mutable {
                        const int code = reply->codes[i] = outcome ? 0 : outcome.error().code;
                        if (code != 0 && code != EINPROGRESS) {
                          reply->message = outcome.error().message;
                        }
                        branch({});
                      });
  }
}

void Store::remove(const wire::CacheDeleteRequestT& request,
                   Callback<wire::CacheDeleteReplyT> done) {
  const bool is_damage = !request.damaged.empty();
  Result<> valid = check_item_count(request.keys.size());
  if (is_damage && request.damaged.size() != request.keys.size()) {
    valid = fail(EINVAL, "a report of damage needs a value for each key");
  }
  if (!valid) return done(fail(valid.error()));

  Shelf& shelf = inventory_.shelf(request.target.cache());
  wire::CacheDeleteReplyT reply;
  for (size_t i = 0; i < request.keys.size(); ++i) {
    const Entry* entry = shelf.find(request.keys[i]);
    if (is_damage && entry != nullptr && entry->record.value != request.damaged[i]) entry = nullptr;
    reply.found.push_back(entry != nullptr && !inventory_.is_disowned(*entry) &&
                          !inventory_.has_expired(shelf, *entry));
    if (entry == nullptr) continue;
    inventory_.remove(shelf, entry->key, is_damage ? Count::damaged : Count::deletes);
  }
  // Even with nothing found: an eviction that is not yet durable could be undone by a crash.
  index_.commit([reply, done = std::move(done)](const Result<>& committed) mutable {
    if (!committed) return done(fail(committed.error()));
    done(std::move(reply));
  });
}

wire::CacheStatsT Store::stats(const wire::CacheStatsRequestT& request) {
  Tally& tally = inventory_.shelf(request.target.cache()).tally;
  if (request.counted) {
    // A client has no say in what the disk counts, some of which steers eviction.
    wire::CacheStatsT counted = *request.counted;
    std::fill_n(counted.counts.begin(), std::min<size_t>(counted.counts.size(), raw(Count::hits)),
                0);
    tally.add(counted);
  }
  return tally.to_message();
}

Tally Store::total() {
  Tally total = of_dropped_caches_;
  for (const auto& [id, shelf] : inventory_.shelves()) total.add(shelf.tally.to_message());
  return total;
}

}  // namespace spate::kvcache
