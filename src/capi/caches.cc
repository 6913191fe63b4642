// KV caches, and the keys of pages.
#include <cstddef>
#include <cstring>

#include "capi/handles.h"
#include "kvcache/cache.h"
#include "kvcache/keys.h"

struct spate_cache {
  spate::capi::Hold<spate_client> client;  // First, so that it outlasts `library`.
  std::unique_ptr<spate::kvcache::Cache> library;
  std::atomic<size_t> holds = 0;
};

namespace spate::capi {
namespace {

static_assert(SPATE_MAX_KEY_BYTES == kvcache::max_key_bytes);
static_assert(SPATE_MAX_VALUE_BYTES == wire::max_cache_value_bytes);
static_assert(SPATE_PAGE_KEY_BYTES == kvcache::page_key_bytes);

constexpr size_t min_cache_item_bytes = offsetof(spate_cache_item, result) + sizeof(int64_t);

// The caller's array of items, for the length of one call.
struct CacheCall {
  enum class Takes { keys, buffers };

  static Result<CacheCall> begin(spate_cache* cache, const spate_cache_item* items, size_t count,
                                 size_t item_size, Takes takes) {
    SPATE_TRY(check_usable(cache, "cache"));
    SPATE_TRY(check_size(item_size, min_cache_item_bytes, "spate_cache_item"));
    if (count > 0) SPATE_TRY(check_present(items, "items"));
    CacheCall call{.cache = Hold(cache), .item_size = item_size};
    for (size_t i = 0; i < count; ++i) {
      spate_cache_item item{};
      SPATE_TRY(copy_in(reinterpret_cast<const std::byte*>(items) + i * item_size, item_size, &item,
                        sizeof item, "spate_cache_item"));
      SPATE_TRY(check_present(item.key, "key"));
      call.keys.emplace_back(static_cast<const char*>(item.key), item.key_length);
      if (takes == Takes::keys) continue;
      if (item.length > 0) SPATE_TRY(check_present(item.buffer, "buffer"));
      call.buffers.push_back(Buffer::borrow(item.buffer, item.length));
    }
    return call;
  }

  void set_result(spate_cache_item* items, size_t index, int64_t result) const {
    std::byte* item = reinterpret_cast<std::byte*>(items) + index * item_size;
    std::memcpy(item + offsetof(spate_cache_item, result), &result, sizeof result);
  }

  // Returns the number of hits.
  int64_t set_lengths(spate_cache_item* items, const std::vector<uint32_t>& lengths) const {
    int64_t hits = 0;
    for (size_t i = 0; i < lengths.size(); ++i) {
      int64_t result = lengths[i];
      if (result == 0) result = -ENOENT;
      if (!buffers.empty() && lengths[i] > buffers[i].size()) result = -ERANGE;
      hits += result > 0 ? 1 : 0;
      set_result(items, i, result);
    }
    return hits;
  }

  Hold<spate_cache> cache;
  size_t item_size = 0;
  std::vector<std::string_view> keys;
  std::vector<Buffer> buffers;
};

template <class Struct>
Result<Struct> read_sized(const Struct& given, std::string_view name) {
  Struct ours{};
  SPATE_TRY(check_size(given.size, sizeof given.size, name));
  SPATE_TRY(copy_in(&given, given.size, &ours, sizeof ours, name));
  return ours;
}

kvcache::Settings cache_settings(uint32_t flags, const spate_cache_options& options) {
  kvcache::Settings settings{.create = (flags & SPATE_CREATE) != 0,
                             .capacity_bytes = options.capacity_bytes,
                             .replicas = options.replicas};
  // Far enough for the manager to refuse, and near enough not to overflow.
  const uint64_t ttl_ms = std::min<uint64_t>(options.ttl_ms, 2 * wire::max_cache_ttl / 1ms);
  if (ttl_ms != 0) settings.ttl = ttl_ms * 1ms;
  if (options.ttl_ms == SPATE_NO_TTL) settings.ttl = 0ms;
  return settings;
}

spate_cache_statistics statistics_of(const kvcache::Stats& stats) {
  using kvcache::Count;
  const kvcache::Tally& tally = stats.tally;
  return {.capacity_bytes = stats.settings.capacity_bytes,
          .ttl_ms = stats.settings.ttl_ms == 0 ? SPATE_NO_TTL : stats.settings.ttl_ms,
          .replicas = stats.settings.replicas,
          .unreachable_disks = static_cast<uint32_t>(stats.problems.size()),
          .entries = tally[Count::entries],
          .used_bytes = tally[Count::used_bytes],
          .puts = tally[Count::puts],
          .evictions = tally[Count::evictions],
          .expirations = tally[Count::expirations],
          .hits = tally[Count::hits],
          .misses = tally[Count::misses],
          .failed_puts = tally[Count::failed_puts],
          .prefix_keys = tally[Count::prefix_keys],
          .prefix_hits = tally[Count::prefix_hits],
          .get_p50_us = tally.get_latency_us.percentile(0.5),
          .get_p99_us = tally.get_latency_us.percentile(0.99)};
}

}  // namespace
}  // namespace spate::capi

using namespace spate;
using namespace spate::capi;

int spate_cache_open(spate_client* client, const char* name, uint32_t flags,
                     const spate_cache_options* options, spate_cache** cache) {
  return guarded([&]() -> Result<> {
    SPATE_TRY(check_present(static_cast<const void*>(cache), "cache"));
    *cache = nullptr;
    auto handle = std::make_unique<spate_cache>();
    handle->client = SPATE_TRY(hold(client));
    SPATE_TRY(check_present(name, "name"));
    SPATE_TRY(check_flags(flags, SPATE_CREATE));
    spate_cache_options given{};
    if (options != nullptr) given = SPATE_TRY(read_sized(*options, "spate_cache_options"));
    const Duration timeout =
        given.timeout_ms == 0 ? kvcache::default_timeout : given.timeout_ms * 1ms;
    handle->library = SPATE_TRY(kvcache::Cache::attach(*client->library, name, timeout));
    SPATE_TRY(kvcache::Cache::provide(*client->library, name, cache_settings(flags, given)));
    *cache = handle.release();
    return {};
  });
}

int spate_cache_close(spate_cache* cache) {
  return guarded([&]() -> Result<> {
    if (cache == nullptr) return {};
    SPATE_TRY(check_usable(cache, "cache"));
    if (cache->holds > 0) return fail(EBUSY, "another thread is in a call on the cache");
    delete cache;
    return {};
  });
}

int spate_cache_drop(spate_client* client, const char* name) {
  return guarded([&]() -> Result<> {
    const Hold held = SPATE_TRY(hold(client));
    SPATE_TRY(check_present(name, "name"));
    return kvcache::Cache::drop(*client->library, name);
  });
}

int64_t spate_cache_put(spate_cache* cache, spate_cache_item* items, size_t count,
                        size_t item_size) {
  return guarded([&]() -> Result<int64_t> {
    const CacheCall call =
        SPATE_TRY(CacheCall::begin(cache, items, count, item_size, CacheCall::Takes::buffers));
    const std::vector<Result<>> outcomes = SPATE_TRY(cache->library->put(call.keys, call.buffers));
    int64_t failures = 0;
    for (size_t i = 0; i < count; ++i) {
      const Result<>& outcome = outcomes[i];
      if (!outcome && failures++ == 0) report(outcome.error().code, outcome.error().message);
      call.set_result(items, i, outcome ? 0 : -outcome.error().code);
    }
    return failures;
  });
}

int64_t spate_cache_get(spate_cache* cache, spate_cache_item* items, size_t count,
                        size_t item_size) {
  return guarded([&]() -> Result<int64_t> {
    const CacheCall call =
        SPATE_TRY(CacheCall::begin(cache, items, count, item_size, CacheCall::Takes::buffers));
    return call.set_lengths(items, SPATE_TRY(cache->library->get(call.keys, call.buffers)));
  });
}

int64_t spate_cache_sizes(spate_cache* cache, spate_cache_item* items, size_t count,
                          size_t item_size) {
  return guarded([&]() -> Result<int64_t> {
    const CacheCall call =
        SPATE_TRY(CacheCall::begin(cache, items, count, item_size, CacheCall::Takes::keys));
    return call.set_lengths(items, SPATE_TRY(cache->library->sizes(call.keys)));
  });
}

int64_t spate_cache_match_prefix(spate_cache* cache, const spate_cache_item* items, size_t count,
                                 size_t item_size) {
  return guarded([&]() -> Result<int64_t> {
    const CacheCall call =
        SPATE_TRY(CacheCall::begin(cache, items, count, item_size, CacheCall::Takes::keys));
    return cache->library->match_prefix(call.keys);
  });
}

int64_t spate_cache_delete(spate_cache* cache, const spate_cache_item* items, size_t count,
                           size_t item_size) {
  return guarded([&]() -> Result<int64_t> {
    const CacheCall call =
        SPATE_TRY(CacheCall::begin(cache, items, count, item_size, CacheCall::Takes::keys));
    return cache->library->remove(call.keys);
  });
}

int spate_cache_stats(spate_cache* cache, spate_cache_statistics* statistics) {
  return guarded([&]() -> Result<> {
    SPATE_TRY(check_usable(cache, "cache"));
    const Hold held(cache);
    SPATE_TRY(check_present(statistics, "statistics"));
    SPATE_TRY(check_size(statistics->size, sizeof statistics->size, "spate_cache_statistics"));
    spate_cache_statistics ours = statistics_of(SPATE_TRY(cache->library->stats()));
    ours.size = statistics->size;
    copy_out(&ours, sizeof ours, statistics, ours.size);
    return {};
  });
}

int64_t spate_page_keys(const spate_page_scope* scope, const int64_t* tokens, size_t token_count,
                        void* keys, size_t capacity) {
  return guarded([&]() -> Result<int64_t> {
    SPATE_TRY(check_present(scope, "scope"));
    const spate_page_scope given = SPATE_TRY(read_sized(*scope, "spate_page_scope"));
    if (given.reserved != 0) return fail(E2BIG, "spate_page_scope's reserved field is not zero");
    if (token_count > 0) SPATE_TRY(check_present(tokens, "tokens"));
    const auto text = [](const char* value) { return value == nullptr ? "" : value; };
    const std::string made =
        SPATE_TRY(kvcache::page_keys({.model = text(given.model),
                                      .dtype = text(given.dtype),
                                      .page_tokens = given.page_tokens,
                                      .rank = given.rank,
                                      .world_size = std::max(given.world_size, 1U),
                                      .salt = text(given.salt)},
                                     {tokens, token_count}));
    if (made.empty()) return 0;
    if (made.size() > capacity) {
      return fail(ERANGE, "the keys take {} bytes, and there is room for {}", made.size(),
                  capacity);
    }
    SPATE_TRY(check_present(keys, "keys"));
    made.copy(static_cast<char*>(keys), made.size());
    return made.size() / kvcache::page_key_bytes;
  });
}
