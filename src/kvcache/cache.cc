#include "kvcache/cache.h"

#include <cerrno>
#include <future>
#include <thread>

#include "base/text.h"
#include "client/context.h"
#include "kvcache/changing.h"
#include "kvcache/getting.h"
#include "kvcache/keys.h"

namespace spate::kvcache {
namespace {

// Only clients see whole calls, so they count hits and latencies, and leave the counts with a disk.
constexpr Duration report_interval = 250ms;
// For a placement to settle, or a disk to get ready.
constexpr Duration settling_patience = 10s;
constexpr Duration settling_pause = 100ms;

TimePoint now() { return std::chrono::steady_clock::now(); }

bool is_passing(const Error& error) {
  return error.code == EBUSY || error.code == EAGAIN || error.code == EREMCHG;
}

Error no_such_cache(std::string_view name) {
  return {ENOENT, fmt::format("there is no cache named {}", printable(name))};
}

Result<> check_values(std::span<const Buffer> values) {
  for (size_t i = 0; i < values.size(); ++i) {
    if (!values[i].empty() && values[i].size() <= wire::max_cache_value_bytes) continue;
    return fail(EINVAL, "value {} has {} bytes; a value has 1 byte to {}", i, values[i].size(),
                format_size(wire::max_cache_value_bytes));
  }
  return {};
}

// Any disk will do, if its node is up.
std::optional<uint32_t> choose_bookkeeper(const cluster::Routing& routing) {
  const std::vector<wire::CacheDisk>& disks = routing.caches().disks;
  const uint64_t first = unique_id() >> 1;
  for (size_t step = 0; step < disks.size(); ++step) {
    const size_t position = (first + step) % disks.size();
    const wire::NodeRouteT* node = routing.node(disks[position].node());
    if (node != nullptr && node->state == wire::NodeState::up) return position;
  }
  return std::nullopt;
}

}  // namespace

Result<> Cache::provide(client::Client& client, const std::string& name, const Settings& settings) {
  wire::CacheRequestT request;
  request.name = name;
  request.create = settings.create;
  request.capacity_bytes = settings.capacity_bytes;
  request.replicas = settings.replicas;
  if (settings.ttl) {
    request.ttl_ms = std::chrono::ceil<std::chrono::milliseconds>(*settings.ttl).count();
  }
  client::Session& session = client.context().session;
  const RoutingVersion before = session.routing()->version();
  SPATE_TRY(session.call_and_wait(request, io::Lane::control));
  SPATE_TRY(session.fetch_routing());

  const cluster::RoutingPtr routing = session.routing();
  const wire::CacheT* found = routing->cache(name);
  if (found != nullptr && raw(found->id) > raw(before))
    Cache(client, name, default_timeout).await_disks();
  return {};
}

Result<std::unique_ptr<Cache>> Cache::attach(client::Client& client, std::string name,
                                             Duration timeout) {
  if (timeout < min_timeout || timeout > max_timeout) {
    return fail(EINVAL, "a cache's timeout is from {:g} s to {:g} s", to_seconds(min_timeout),
                to_seconds(max_timeout));
  }
  return std::unique_ptr<Cache>(new Cache(client, std::move(name), timeout));
}

Result<std::vector<wire::CacheT>> Cache::list(client::Client& client) {
  client::Session& session = client.context().session;
  SPATE_TRY(session.fetch_routing());
  const cluster::RoutingPtr routing = session.routing();
  std::vector<wire::CacheT> caches;
  for (const auto& cache : routing->caches().caches) caches.push_back(*cache);
  std::ranges::sort(caches, {}, &wire::CacheT::name);
  return caches;
}

Result<> Cache::drop(client::Client& client, const std::string& name) {
  const std::vector<wire::CacheT> caches = SPATE_TRY(list(client));
  const auto found = std::ranges::find(caches, name, &wire::CacheT::name);
  if (found == caches.end()) return fail(no_such_cache(name));
  wire::CacheRequestT request;
  request.drop = found->id;
  SPATE_TRY(client.context().session.call_and_wait(request, io::Lane::control));
  return client.context().session.fetch_routing();
}

Cache::Cache(client::Client& client, std::string name, Duration timeout)
    : session_(client.context().session),
      name_(std::move(name)),
      timeout_(timeout),
      couriers_(client.context().options, client.context().key, client.context().fabric, session_) {
}

// The last counts are not worth a long wait for a silent node.
Cache::~Cache() {
  std::promise<void> reported;
  const std::future<void> report = reported.get_future();
  report_counted([reported = std::move(reported)]() mutable { reported.set_value(); });
  report.wait_for(report_interval);
}

std::unique_ptr<Exchange> Cache::begin(const Abandoned* abandoned) {
  const cluster::RoutingPtr routing = session_.routing();
  const wire::CacheT* cache = routing->cache(name_);
  if (cache == nullptr) return nullptr;
  return std::make_unique<Exchange>(couriers_, routing, *cache, timeout_, abandoned);
}

// The disks hear of a new cache with their next heartbeats, and may have to make its files.
void Cache::await_disks() {
  for (const TimePoint deadline = now() + settling_patience; now() < deadline;) {
    const std::unique_ptr<Exchange> exchange = begin();
    if (!exchange) return;
    bool is_ready = true;
    for (uint32_t disk = 0; disk < exchange->disks().size(); ++disk) {
      exchange->send(disk, wire::CacheStatsRequestT(), [&](const auto& reply) {
        if (!reply && is_passing(reply.error())) is_ready = false;
      });
    }
    exchange->finish();
    if (is_ready) return;
    std::this_thread::sleep_for(settling_pause);
  }
}

template <class Update>
void Cache::count(Update update) {
  const std::lock_guard lock(mutex_);
  if (!counted_) {
    counted_.emplace();
    couriers_.scheduler().post_after(report_interval, [this] { report_counted([] {}); });
  }
  update(*counted_);
}

std::unique_ptr<wire::CacheStatsT> Cache::take_counted() {
  const std::lock_guard lock(mutex_);
  if (!counted_) return nullptr;
  return std::make_unique<wire::CacheStatsT>(std::exchange(counted_, std::nullopt)->to_message());
}

void Cache::report_counted(Task done) {
  wire::CacheStatsRequestT request;
  request.counted = take_counted();
  const cluster::RoutingPtr routing = session_.routing();
  const wire::CacheT* cache = routing->cache(name_);
  const std::optional<uint32_t> position = choose_bookkeeper(*routing);
  if (!request.counted || cache == nullptr || !position) return done();
  const wire::CacheDisk& disk = routing->caches().disks[*position];
  request.target = {disk.disk(), cache->id, routing->caches().placement};
  couriers_.send(disk.node(), io::make_call(request, timeout_),
                 [done = std::move(done)](const Result<io::Reply>&) mutable { done(); });
}

Result<std::vector<Result<>>> Cache::put(Keys keys, std::span<const Buffer> values,
                                         const Abandoned* abandoned) {
  SPATE_CHECK(keys.size() == values.size());
  const TimePoint began = now();
  const std::vector<wire::KeyDigest> digests = SPATE_TRY(digest_keys(keys));
  SPATE_TRY(check_values(values));
  const std::unique_ptr<Exchange> exchange = begin(abandoned);
  if (!exchange) return std::vector<Result<>>(keys.size(), fail(no_such_cache(name_)));
  std::vector<Result<>> outcomes = put_values(*exchange, digests, values);
  count([&](Tally& tally) {
    tally[Count::failed_puts] += std::ranges::count(outcomes, false, &Result<>::has_value);
    tally.put_latency_us.add((now() - began) / 1us);
  });
  return outcomes;
}

Result<std::vector<uint32_t>> Cache::get(Keys keys, std::span<const Buffer> into,
                                         const Abandoned* abandoned) {
  SPATE_CHECK(keys.size() == into.size());
  const TimePoint began = now();
  const std::vector<wire::KeyDigest> digests = SPATE_TRY(digest_keys(keys));
  const std::unique_ptr<Exchange> exchange = begin(abandoned);
  if (!exchange || keys.empty()) return std::vector<uint32_t>(keys.size());
  std::vector<uint32_t> lengths = read_values(*exchange, digests, into);
  count([&](Tally& tally) {
    for (size_t i = 0; i < lengths.size(); ++i) {
      if (lengths[i] > into[i].size()) continue;
      ++tally[lengths[i] == 0 ? Count::misses : Count::hits];
      tally[Count::hit_bytes] += lengths[i];
    }
    tally.get_latency_us.add((now() - began) / 1us);
  });
  return lengths;
}

Result<std::vector<uint32_t>> Cache::sizes(Keys keys) {
  const std::vector<wire::KeyDigest> digests = SPATE_TRY(digest_keys(keys));
  const std::unique_ptr<Exchange> exchange = begin();
  return exchange ? find_values(*exchange, digests) : std::vector<uint32_t>(keys.size());
}

void Cache::count_misses(size_t misses) {
  count([misses](Tally& tally) { tally[Count::misses] += misses; });
}

Result<size_t> Cache::match_prefix(Keys keys) {
  const std::vector<uint32_t> lengths = SPATE_TRY(sizes(keys));
  const size_t matched = std::ranges::find(lengths, 0U) - lengths.begin();
  count([&](Tally& tally) {
    tally[Count::prefix_keys] += keys.size();
    tally[Count::prefix_hits] += matched;
    tally.prefix_lengths.add(matched);
  });
  return matched;
}

Result<size_t> Cache::remove(Keys keys, const Abandoned* abandoned) {
  const std::vector<wire::KeyDigest> digests = SPATE_TRY(digest_keys(keys));
  std::vector<bool> found(keys.size());
  // This client may not have heard yet that the cache has been made again.
  if (session_.routing()->cache(name_) == nullptr) SPATE_TRY(session_.fetch_routing());
  const TimePoint deadline = now() + settling_patience;
  while (const std::unique_ptr<Exchange> exchange = begin(abandoned)) {
    const Result<> outcome = delete_values(*exchange, digests, found);
    if (outcome) break;
    if (!is_passing(outcome.error()) || now() >= deadline) {
      return fail(EIO, "some of the keys may remain: {}", outcome.error().message);
    }
    std::this_thread::sleep_for(settling_pause);
  }
  return std::ranges::count(found, true);
}

Result<Stats> Cache::stats() {
  const std::unique_ptr<Exchange> exchange = begin();
  if (!exchange) return fail(no_such_cache(name_));
  Stats stats{.settings = exchange->cache(),
              .disks = static_cast<uint32_t>(exchange->disks().size())};
  const std::optional<uint32_t> bookkeeper = choose_bookkeeper(*session_.routing());
  std::unique_ptr<wire::CacheStatsT> counted = take_counted();
  for (uint32_t disk = 0; disk < stats.disks; ++disk) {
    wire::CacheStatsRequestT request;
    if (disk == bookkeeper) request.counted = std::exchange(counted, nullptr);
    exchange->send(disk, std::move(request), [&, disk](const Result<wire::CacheStatsT>& reply) {
      if (reply) return stats.tally.add(*reply);
      stats.problems.push_back(fmt::format("disk {:016x}: {}", raw(exchange->disks()[disk].disk()),
                                           reply.error().message));
    });
  }
  exchange->finish();
  return stats;
}

}  // namespace spate::kvcache
