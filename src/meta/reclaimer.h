// Expires leases, and gives back the space of files that have no name and that nobody holds open.
// What it remembers only delays it when lost. It has no thread: call step() from one at a time.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "io/clock.h"
#include "kv/store.h"
#include "meta/cutter.h"
#include "meta/lease_watch.h"
#include "meta/locks.h"
#include "meta/records.h"

namespace spate::meta {

class Reclaimer {
 public:
  struct Progress {
    size_t leases_expired = 0;
    size_t files_reclaimed = 0;
    // Another step would find work at once.
    bool has_more = false;
    // The first thing that went wrong. The rest of the step went on regardless.
    Result<> outcome;
  };

  // Each time that it has waited out the leases, it can reclaim `max_orphans`.
  Reclaimer(kv::Store& store, const io::Clock& clock, Cutter& cutter, GetRouting routing,
            size_t max_orphans = 131072);

  // Does a bounded amount of work.
  Progress step();
  // How many leases were live at the last look.
  size_t live_leases() const { return live_leases_; }

 private:
  Result<> sight_orphans();
  Result<> expire(const Leases& leases, std::span<const ClientId> clients, Progress& progress);
  Result<std::vector<InodeId>> take_unused_orphans(const Leases& leases, Progress& progress);
  Result<> retire_orphans(Progress& progress);
  Result<> retire(std::span<const InodeId> orphans, Progress& progress);
  Result<CutsByChain> gather_removals(Progress& progress);
  Result<> remove_chunks(Progress& progress);

  kv::Store& store_;
  const io::Clock& clock_;
  Cutter& cutter_;
  const GetRouting routing_;
  const size_t max_orphans_;

  LeaseWatch watch_;
  TimePoint next_look_at_;
  size_t live_leases_ = 0;
  LockSweeper lock_sweeper_{store_};
  Sweep orphans_;
  // Goes from chain to chain. A chain with more than a page of removals has a sweep of its own.
  Sweep removals_;
  std::map<ChainId, Sweep> removals_by_chain_;
  // Orphans, with the first look at the leases that followed their sighting.
  std::map<InodeId, uint64_t> sighted_;
  // Chains that made none of their cuts, and when to try them again.
  std::map<ChainId, TimePoint> resting_;
};

}  // namespace spate::meta
