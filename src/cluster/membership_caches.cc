// How Membership keeps the catalogue of KV caches, and chooses the disks that hold them.
#include <algorithm>
#include <cerrno>

#include "base/text.h"
#include "cluster/membership.h"
#include "cluster/status.h"

namespace spate::cluster {
namespace {

Result<> check_cache_settings(const wire::CacheRequestT& request) {
  const auto is_plain = [](char c) {
    return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
           std::string_view("._-/:").contains(c);
  };
  if (request.name.empty() || request.name.size() > wire::max_cache_name_bytes ||
      !std::ranges::all_of(request.name, is_plain)) {
    return fail(EINVAL, "a cache's name is 1 to {} letters, digits and . _ - / :, not '{:.200}'",
                wire::max_cache_name_bytes, printable(request.name));
  }
  if (request.capacity_bytes != 0 && (request.capacity_bytes < wire::min_cache_bytes ||
                                      request.capacity_bytes > wire::max_cache_bytes)) {
    return fail(EINVAL, "a cache's capacity is from 1 MiB to 1 EiB, not {} bytes",
                request.capacity_bytes);
  }
  if (request.ttl_ms.value_or(0) > uint64_t{wire::max_cache_ttl / 1ms}) {
    return fail(EINVAL, "a cache's TTL is ten years at most, if it has one");
  }
  if (request.replicas > wire::max_replicas) {
    return fail(EINVAL, "a cache has 1 to {} replicas, not {}", wire::max_replicas,
                request.replicas);
  }
  return {};
}

}  // namespace

Result<> Membership::change_cache(const wire::CacheRequestT& request, Moment now) {
  auto& caches = state_.caches.caches;
  if (request.drop != CacheId::none) {
    const auto found = std::ranges::find(caches, request.drop, &wire::CacheT::id);
    if (found == caches.end()) return {};
    news_.push_back(fmt::format("dropped the cache {}", (*found)->name));
    caches.erase(found);
    mark_caches_changed(now);
    return {};
  }

  SPATE_TRY(check_cache_settings(request));
  const auto found = std::ranges::find(caches, request.name, &wire::CacheT::name);
  if (found == caches.end()) return create_cache(request, now);
  wire::CacheT& cache = **found;
  if (request.replicas != 0 && request.replicas != cache.replicas) {
    return fail(EINVAL, "the cache {} has {}, which cannot change to {}; drop it first", cache.name,
                count_of(cache.replicas, "replica"), request.replicas);
  }
  const wire::CacheT before = cache;
  if (request.capacity_bytes != 0) cache.capacity_bytes = request.capacity_bytes;
  cache.ttl_ms = request.ttl_ms.value_or(cache.ttl_ms);
  if (cache != before) mark_caches_changed(now);
  return {};
}

Result<> Membership::create_cache(const wire::CacheRequestT& request, Moment now) {
  wire::CacheCatalogT& catalog = state_.caches;
  if (!request.create) return fail(ENOENT, "there is no cache named {}", request.name);
  if (catalog.caches.size() >= wire::max_caches) {
    return fail(EDQUOT, "a cluster may have {} caches; drop one first", wire::max_caches);
  }
  const auto is_awaited = [](const auto& entry) {
    return !entry.second.heard && !entry.second.failed;
  };
  if (state_.chains.empty() || std::ranges::any_of(state_.disks, is_awaited)) {
    return fail(EAGAIN, "waiting to hear from the storage nodes");
  }
  const uint32_t replicas = std::max(request.replicas, 1U);
  const size_t nodes = state_.count_active_nodes(&Disk::works);
  if (nodes < replicas) {
    return fail(EINVAL, "too few storage nodes for {}: the cluster has {} working",
                count_of(replicas, "replica"), nodes);
  }

  mark_caches_changed(now);
  const RoutingVersion version = state_.cluster.routing_version;
  // The placement is left alone while there is no cache, and then nothing stands on it.
  if (catalog.caches.empty()) {
    catalog.disks.clear();
    catalog.disks = choose_cache_disks(now.steady);
    catalog.previous_placement = std::exchange(catalog.placement, version);
    catalog.settled = true;
    caches_settle_at_.reset();
  }
  wire::CacheT& cache = *catalog.caches.emplace_back(std::make_unique<wire::CacheT>());
  cache.id = CacheId{raw(version)};
  cache.name = request.name;
  cache.capacity_bytes =
      request.capacity_bytes != 0 ? request.capacity_bytes : wire::default_cache_bytes;
  cache.ttl_ms = request.ttl_ms.value_or(0);
  cache.replicas = replicas;
  news_.push_back(fmt::format("made the cache {}", cache.name));
  return {};
}

std::vector<wire::CacheDisk> Membership::choose_cache_disks(TimePoint now) const {
  // If every disk has been out of touch, the fault was the manager's or the network's.
  const bool is_in_touch = std::ranges::any_of(state_.disks, [now](const auto& entry) {
    const Disk& disk = entry.second;
    return disk.alive && (!disk.back_since || now - *disk.back_since >= cache_disk_patience / 2);
  });
  std::vector<wire::CacheDisk> chosen;
  for (const auto& [id, disk] : state_.disks) {
    if (!state_.nodes.at(disk.node).is_active()) continue;
    const bool is_gone =
        is_in_touch && disk.failed &&
        (disk.given_up || now - disk.silent_since >= std::min(cache_disk_patience, replace_after_));
    const bool is_member =
        std::ranges::binary_search(state_.caches.disks, id, {}, &wire::CacheDisk::disk);
    if (is_member ? !is_gone : disk.works()) chosen.emplace_back(id, disk.node);
  }
  return chosen;
}

// A placement settles once the leases given under the last one have run out. None follows until
// then, so a disk that stays in touch hears of each.
void Membership::review_caches(Moment now) {
  wire::CacheCatalogT& catalog = state_.caches;
  if (catalog.caches.empty() || unsaved_caches_) return;
  if (!catalog.settled) {
    if (!caches_settle_at_) caches_settle_at_ = now.steady + wire::failure_timeout;
    if (now.steady < *caches_settle_at_) return;
    caches_settle_at_.reset();
    catalog.settled = true;
    return mark_caches_changed(now);
  }
  if (now.steady - last_arrival_ < quiet_period) return;
  std::vector<wire::CacheDisk> disks = choose_cache_disks(now.steady);
  if (disks == catalog.disks) return;
  mark_caches_changed(now);
  catalog.disks = std::move(disks);
  catalog.previous_placement = std::exchange(catalog.placement, state_.cluster.routing_version);
  catalog.settled = false;
  news_.push_back("the caches are now on " + count_of(catalog.disks.size(), "disk"));
}

void Membership::mark_caches_changed(Moment now) {
  unsaved_caches_ = true;
  advance_version(now);
}

}  // namespace spate::cluster
