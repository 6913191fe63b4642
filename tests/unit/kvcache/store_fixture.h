// One disk's Store on a simulated disk and index, called as a client would call it.
#pragma once

#include <gtest/gtest.h>

#include "kvcache/keys.h"
#include "kvcache/node/store.h"
#include "kvcache/placement.h"
#include "support/manual_scheduler.h"
#include "support/memory_disk.h"
#include "support/memory_index.h"
#include "support/results.h"

namespace spate::kvcache {

using testing::fails_with;
using testing::must;

inline wire::KeyDigest key_of(uint64_t number) { return {mix64(number + 1), number}; }

inline std::string value_of(uint64_t seed, size_t length) {
  std::string bytes(round_up(length, sizeof seed), '\0');
  Random random(seed);
  for (size_t at = 0; at < length; at += sizeof seed) {
    const uint64_t word = random.next();
    std::memcpy(&bytes[at], &word, sizeof word);
  }
  bytes.resize(length);
  return bytes;
}

class CacheStore : public ::testing::Test {
 protected:
  static constexpr DiskId own_disk{1};
  static constexpr CacheId first_cache{10};

  CacheStore() {
    catalog.disks = {{own_disk, NodeId{1}}};
    catalog.placement = RoutingVersion{10};
    add_cache(first_cache, 64 * mib);
    restart();
  }

  wire::CacheT& add_cache(CacheId id, uint64_t capacity_bytes) {
    wire::CacheT& cache = *catalog.caches.emplace_back(std::make_unique<wire::CacheT>());
    cache.id = id;
    cache.capacity_bytes = capacity_bytes;
    cache.replicas = 1;
    return cache;
  }

  wire::CacheT& settings() { return *catalog.caches.front(); }

  void publish() {
    store->follow(catalog);
    scheduler.advance(1s);
  }

  void place_on(std::vector<wire::CacheDisk> disks) {
    catalog.disks = std::move(disks);
    catalog.previous_placement = catalog.placement;
    catalog.placement = RoutingVersion{raw(catalog.placement) + 1};
  }

  void restart() {
    scheduler.drop_tasks();
    index.cut_power();
    disk.crash();
    store = must(Store::open(scheduler, disk, index, options));
    store->start();
    store->follow(catalog);
  }

  template <class T>
  Result<T> await(const std::function<void(Callback<T>)>& start) {
    std::optional<Result<T>> outcome;
    start([&](Result<T> result) { outcome = std::move(result); });
    const TimePoint deadline = scheduler.now() + 10s;
    while (!outcome && scheduler.now() < deadline) scheduler.step(1s);
    return outcome.value_or(fail(ETIMEDOUT, "there was no answer"));
  }

  wire::CacheTarget target() const { return {own_disk, cache, catalog.placement}; }

  void start_part(uint64_t key, const std::string& value, uint64_t upload, uint32_t part,
                  Callback<wire::CachePutReplyT> done) {
    const wire::CacheValue whole(
        value.size(), value_checksum(cache, key_of(key), std::as_bytes(std::span(value))));
    wire::CachePutRequestT request;
    request.target = target();
    request.items = {{key_of(key), upload, whole, part}};
    const Buffer payload = Buffer::allocate_pages(wire::part_length(value.size(), part));
    value.copy(reinterpret_cast<char*>(payload.data()), payload.size(),
               size_t{part} * wire::cache_part_bytes);
    store->put(request, payload, std::move(done));
  }

  // Gives the errno, or zero.
  int put_part(uint64_t key, const std::string& value, uint64_t upload, uint32_t part) {
    const auto reply = await<wire::CachePutReplyT>(
        [&](auto done) { start_part(key, value, upload, part, std::move(done)); });
    return reply ? reply->codes.at(0) : reply.error().code;
  }

  int put(uint64_t key, const std::string& value) {
    ++uploads;
    int code = 0;
    for (uint32_t part = 0; part < wire::parts_in(value.size()); ++part) {
      code = put_part(key, value, uploads, part);
    }
    return code;
  }

  void fill(uint64_t first_key, uint64_t count, size_t length) {
    for (uint64_t key = first_key; key < first_key + count; ++key) {
      ASSERT_EQ(put(key, value_of(key, length)), 0) << key;
    }
  }

  void start_get(uint64_t key, uint32_t room, Callback<std::string> done) {
    wire::CacheGetRequestT request;
    request.target = target();
    for (uint32_t part = 0; part < wire::parts_in(room); ++part) {
      request.items.emplace_back(key_of(key), part, room);
    }
    store->get(request, room,
               [key, id = cache, done = std::move(done)](Result<io::Reply> reply) mutable {
                 const auto values =
                     must(wire::decode<wire::CacheGetReplyT>(must(reply).message.span())).values;
                 std::string bytes;
                 for (const Buffer& segment : reply->segments) bytes += segment.view();
                 if (values.front().length() == 0) return done(fail(ENOENT, "a miss"));
                 const uint32_t checksum =
                     value_checksum(id, key_of(key), std::as_bytes(std::span(bytes)));
                 if (checksum != values.front().checksum()) return done(fail(EBADMSG, "damage"));
                 done(std::move(bytes));
               });
  }

  Result<std::string> get(uint64_t key) {
    return await<std::string>(
        [&](auto done) { start_get(key, wire::max_cache_value_bytes, std::move(done)); });
  }

  bool has(uint64_t key) {
    const Result<std::string> value = get(key);
    EXPECT_TRUE(value || value.error().code == ENOENT);
    return value.has_value();
  }

  Result<wire::CacheDeleteReplyT> remove(uint64_t key, std::vector<wire::CacheValue> damaged = {}) {
    wire::CacheDeleteRequestT request;
    request.target = target();
    request.keys = {key_of(key)};
    request.damaged = std::move(damaged);
    return await<wire::CacheDeleteReplyT>(
        [&](auto done) { store->remove(request, std::move(done)); });
  }

  uint64_t count(Count which) {
    wire::CacheStatsRequestT request;
    request.target = target();
    return store->stats(request).counts.at(raw(which));
  }

  testing::ManualScheduler scheduler;
  testing::MemoryDisk disk{scheduler};
  testing::MemoryIndex index{scheduler};
  Store::Options options{.disk = own_disk};
  wire::CacheCatalogT catalog;
  std::unique_ptr<Store> store;
  CacheId cache = first_cache;
  uint64_t uploads = 0;
};

}  // namespace spate::kvcache
