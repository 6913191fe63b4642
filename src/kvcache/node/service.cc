#include "kvcache/node/service.h"

#include <cerrno>

#include "base/log.h"

namespace spate::kvcache {
namespace {

// Two heartbeats, and well within a client's usual timeout.
constexpr Duration catching_up_patience = 1s;
constexpr Duration catching_up_pause = 20ms;
constexpr Duration reopening_delay = 30s;

}  // namespace

void Service::open_old_store(uint64_t held_bytes) {
  held_at_start_bytes_ = held_bytes;
  open_store();
}

void Service::open_store() {
  if (store_ != nullptr || opening_since_ || scheduler_.now() < next_opening_) return;
  opening_since_ = scheduler_.now();
  opener_([this](Result<Store*> opened) {
    opening_since_.reset();
    held_at_start_bytes_ = 0;
    if (!opened) {
      log::error("{}", opened.error().message);
      open_failure_ = std::move(opened).error();
      next_opening_ = scheduler_.now() + reopening_delay;
      return;
    }
    store_ = *opened;
    store_->start();
    if (routing_->version() != RoutingVersion::none) store_->follow(routing_->caches());
  });
}

void Service::renew(cluster::RoutingPtr routing, TimePoint lease_end) {
  lease_end_ = lease_end;
  const bool is_new = routing->version() != routing_->version();
  routing_ = std::move(routing);
  if (!routing_->caches().caches.empty()) open_store();
  if (is_new && store_ != nullptr) store_->follow(routing_->caches());
}

bool Service::is_behind(const wire::CacheTarget& target) const {
  // A large index takes long to read, and meanwhile a quick miss is the better answer.
  if (opening_since_) return scheduler_.now() - *opening_since_ < catching_up_patience;
  return raw(routing_->version()) < std::max(raw(target.cache()), raw(target.placement()));
}

Result<Store*> Service::check(const wire::CacheTarget& target, bool changes_values) const {
  if (scheduler_.now() >= lease_end_) return fail(EAGAIN, "the disk is out of touch");
  if (routing_->cache(target.cache()) == nullptr) return fail(EREMCHG, "there is no such cache");
  if (routing_->caches().placement != target.placement()) {
    return fail(EREMCHG, "the cache's placement has changed");
  }
  if (store_ == nullptr && open_failure_) return fail(EIO, "{}", open_failure_->message);
  if (store_ == nullptr) return fail(EAGAIN, "the disk is reading its list of entries");
  if (const std::optional<Error>& fault = store_->fault()) return fail(EIO, "{}", fault->message);
  if (changes_values && !routing_->caches().settled) {
    return fail(EBUSY, "the caches are moving between disks");
  }
  return store_;
}

void Service::admit(const wire::CacheTarget& target, bool changes_values, Callback<Store*> done) {
  admit_by(scheduler_.now() + catching_up_patience, target, changes_values, std::move(done));
}

void Service::admit_by(TimePoint deadline, const wire::CacheTarget& target, bool changes_values,
                       Callback<Store*> done) {
  if (!is_behind(target) || scheduler_.now() >= deadline)
    return done(check(target, changes_values));
  scheduler_.post_after(catching_up_pause, [=, this, done = std::move(done)]() mutable {
    admit_by(deadline, target, changes_values, std::move(done));
  });
}

std::map<std::string, uint64_t> Service::counters() {
  const Tally total = store_ != nullptr ? store_->total() : Tally();
  std::map<std::string, uint64_t> counters{{"kvcache_held_bytes", held_bytes()}};
  for (const auto& [name, count] : total.named_counts()) {
    counters[fmt::format("kvcache_{}", name)] = count;
  }
  return counters;
}

uint64_t Service::held_bytes() const {
  return store_ != nullptr ? store_->held_bytes() : held_at_start_bytes_;
}

void Service::make_way(uint64_t bytes, Task done) {
  if (store_ == nullptr) return done();
  store_->make_way(bytes, std::move(done));
}

}  // namespace spate::kvcache
