#include "meta/reclaimer.h"

#include <algorithm>
#include <cerrno>
#include <ranges>
#include <set>

#include "meta/inodes.h"
#include "meta/keys.h"

namespace spate::meta {
namespace {

constexpr size_t page_size = wire::max_cuts_per_request;
constexpr size_t leases_per_transaction = 64;
constexpr size_t writes_per_transaction = 1024;
constexpr size_t orphans_per_prefetch = 64;
// Leases expire only between steps, so a step must be short however many orphans are due.
constexpr size_t orphans_per_step = 16 * page_size;
constexpr size_t removals_per_step = 16 * page_size;
// Waiting for a dead chain at every step would slow down the living ones.
constexpr Duration chain_rest = 10s;
// A look reads every lease, so the more there are, the rarer are the looks. The longest rest stays
// within what the watch counts in full for a lease of the usual lifetime.
constexpr size_t leases_read_freely = 1024;
constexpr Duration look_rest_per_lease = 200us;
constexpr Duration max_look_rest = 8s;

void note(Reclaimer::Progress& progress, Result<> outcome) {
  if (progress.outcome) progress.outcome = std::move(outcome);
}

// Swaps the orphan's inode for a removal on each chain that it reached. Gives the keys written.
Result<size_t> retire_one(kv::Transaction& transaction, WallTime now,
                          const cluster::Routing& routing, InodeId id) {
  Inodes inodes(transaction, now);
  const std::optional<Inode> file = SPATE_TRY(inodes.find(id));
  if (!file) return 0;
  const std::vector<ChainId> chains = SPATE_TRY(reached_chains(*file, routing));
  const std::string removal =
      wire::encode_record(wire::PendingRemovalT{.epoch = next_epoch(file->epoch, inodes.now_ns())});
  for (const ChainId chain : chains) transaction.set(keys::removal(chain, id), removal);
  inodes.erase(*file);
  transaction.clear(keys::orphan(id));
  return chains.size() + 2;
}

}  // namespace

Reclaimer::Reclaimer(kv::Store& store, const io::Clock& clock, Cutter& cutter, GetRouting routing,
                     size_t max_orphans)
    : store_(store),
      clock_(clock),
      cutter_(cutter),
      routing_(std::move(routing)),
      max_orphans_(max_orphans),
      orphans_(keys::orphans()),
      removals_(keys::removals()) {}

Reclaimer::Progress Reclaimer::step() {
  Progress progress;
  note(progress, sight_orphans());
  note(progress, retire_orphans(progress));
  note(progress, remove_chunks(progress));
  note(progress, lock_sweeper_.step());
  return progress;
}

Result<> Reclaimer::sight_orphans() {
  while (sighted_.size() < max_orphans_) {
    const size_t limit = std::min(page_size, max_orphans_ - sighted_.size());
    const auto page = SPATE_TRY(orphans_.next_page(store_, limit));
    for (const kv::KeyValue& orphan : page) {
      sighted_.try_emplace(keys::inode_in(orphan.key), watch_.next_look());
    }
    if (orphans_.at_start()) break;
  }
  return {};
}

Result<> Reclaimer::retire_orphans(Progress& progress) {
  if (clock_.now() < next_look_at_) return {};
  const Leases leases = SPATE_TRY(read_all_leases(store_));
  live_leases_ =
      static_cast<size_t>(std::ranges::count_if(leases, is_live, &Leases::value_type::second));
  SPATE_TRY(expire(leases, watch_.look(leases, clock_.now()), progress));
  SPATE_TRY(retire(SPATE_TRY(take_unused_orphans(leases, progress)), progress));
  if (!progress.has_more && leases.size() > leases_read_freely) {
    next_look_at_ =
        clock_.now() + std::min(look_rest_per_lease * std::ssize(leases), max_look_rest);
  }
  return {};
}

Result<> Reclaimer::expire(const Leases& leases, std::span<const ClientId> clients,
                           Progress& progress) {
  while (!clients.empty()) {
    const auto batch = clients.first(std::min(clients.size(), leases_per_transaction));
    SPATE_TRY(kv::run_transaction(store_, [&](kv::Transaction& transaction) -> Result<> {
      for (const ClientId client : batch) transaction.prefetch(keys::lease(client));
      for (const ClientId client : batch) {
        SPATE_TRY(expire_lease(transaction, client, leases.at(client)));
      }
      return {};
    }));
    progress.leases_expired += static_cast<size_t>(
        std::ranges::count_if(batch, [&](ClientId client) { return is_live(leases.at(client)); }));
    clients = clients.subspan(batch.size());
  }
  return {};
}

// Orphans that turn out to be open are forgotten too, to make room, until the sweep comes round.
Result<std::vector<InodeId>> Reclaimer::take_unused_orphans(const Leases& leases,
                                                            Progress& progress) {
  const uint64_t last_covered_look = watch_.lists_newer_than();
  std::set<InodeId> unused;
  for (const auto& [id, look] : sighted_) {
    if (look <= last_covered_look) unused.insert(unused.end(), id);
    if (unused.size() == orphans_per_step) break;
  }
  progress.has_more |= unused.size() == orphans_per_step;
  for (const InodeId id : unused) sighted_.erase(id);

  for (const auto& [client, lease] : leases) {
    if (unused.empty() || !lease.has_open_files) continue;
    const std::vector<InodeId> open_files = SPATE_TRY(read_open_files(store_, client));
    for (const InodeId id : open_files) unused.erase(id);
  }
  return std::vector(unused.begin(), unused.end());
}

Result<> Reclaimer::retire(std::span<const InodeId> orphans, Progress& progress) {
  const cluster::RoutingPtr routing = routing_();
  while (!orphans.empty()) {
    size_t visited = 0;
    size_t skipped = 0;
    SPATE_TRY(kv::run_transaction(store_, [&](kv::Transaction& transaction) -> Result<> {
      visited = skipped = 0;
      for (size_t writes = 0; visited < orphans.size() && writes < writes_per_transaction;) {
        if (visited % orphans_per_prefetch == 0) {
          for (const InodeId id :
               orphans | std::views::drop(visited) | std::views::take(orphans_per_prefetch)) {
            transaction.prefetch(keys::inode(id));
          }
        }
        const Result<size_t> written =
            retire_one(transaction, clock_.wall_time(), *routing, orphans[visited++]);
        if (!written && written.error().code == EAGAIN) return fail(written.error());
        writes += std::max<size_t>(written.value_or(0), 1);
        if (written) continue;
        // One damaged inode must not hold up the others.
        note(progress, fail(written.error()));
        ++skipped;
      }
      return {};
    }));
    progress.files_reclaimed += visited - skipped;
    orphans = orphans.subspan(visited);
  }
  return {};
}

// Takes at most a page from each chain's queue, and goes on from there at the next step.
Result<CutsByChain> Reclaimer::gather_removals(Progress& progress) {
  std::erase_if(resting_, [&](const auto& rest) { return rest.second <= clock_.now(); });
  const int64_t expires_s = grant_expiry_s(clock_.wall_time());
  CutsByChain cuts;
  for (size_t taken = 0; taken < removals_per_step;) {
    const auto next = SPATE_TRY(removals_.next_page(store_, 1));
    if (next.empty()) return cuts;
    const ChainId chain = keys::chain_in(next.front().key);
    removals_.skip_to(keys::removals(chain).end);
    if (resting_.contains(chain)) continue;

    Sweep& queue = removals_by_chain_.try_emplace(chain, keys::removals(chain)).first->second;
    const auto page = SPATE_TRY(queue.next_page(store_, page_size));
    taken += page.size();
    progress.has_more |= !queue.at_start();
    if (queue.at_start()) removals_by_chain_.erase(chain);
    for (const auto& [key, value] : page) {
      const auto removal = wire::decode_record<wire::PendingRemovalT>(value, "a pending removal");
      if (removal) {
        cuts[chain].emplace_back(keys::inode_in(key), removal->epoch, expires_s, ChunkIndex::first,
                                 0);
      } else {
        note(progress, fail(removal.error()));
      }
    }
  }
  progress.has_more = true;
  return cuts;
}

Result<> Reclaimer::remove_chunks(Progress& progress) {
  const CutsByChain cuts = SPATE_TRY(gather_removals(progress));
  if (cuts.empty()) return {};
  const FailedCuts failures = cut_all_possible(cutter_, cuts);
  std::vector<std::string> finished;
  for (const auto& [chain, batch] : cuts) {
    const size_t finished_before = finished.size();
    for (const wire::Cut& cut : batch) {
      const InodeId file = cut.inode();
      if (!failures.contains({chain, file})) finished.push_back(keys::removal(chain, file));
    }
    if (finished.size() == finished_before) resting_[chain] = clock_.now() + chain_rest;
  }
  SPATE_TRY(kv::run_transaction(store_, [&](kv::Transaction& transaction) -> Result<> {
    for (const std::string& key : finished) transaction.clear(key);
    return {};
  }));
  return check_all_cut(failures);
}

}  // namespace spate::meta
