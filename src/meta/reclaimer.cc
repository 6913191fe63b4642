#include "meta/reclaimer.h"

#include <algorithm>
#include <cerrno>
#include <set>

#include "meta/keys.h"
#include "meta/tree.h"

namespace spate::meta {
namespace {

constexpr size_t page_size = wire::max_cuts_per_request;
constexpr size_t leases_per_transaction = 64;
constexpr size_t writes_per_transaction = 1024;
constexpr size_t removal_pages_per_step = 16;
// Waiting for a dead chain at every step would slow down the living ones.
constexpr Duration chain_rest = 10s;

void note(Reclaimer::Progress& progress, Result<> outcome) {
  if (progress.outcome) progress.outcome = std::move(outcome);
}

// Swaps the orphan's inode for a removal on each chain that it reached. Gives the keys written.
Result<size_t> retire_one(kv::Transaction& transaction, WallTime now,
                          const cluster::Routing& routing, InodeId id) {
  Tree tree(transaction, now);
  const std::optional<Inode> file = SPATE_TRY(tree.find(id));
  if (!file) return 0;
  const std::vector<ChainId> chains = SPATE_TRY(reached_chains(*file, routing));
  const std::string removal =
      wire::encode_record(wire::PendingRemovalT{.epoch = Epoch{raw(file->epoch) + 1}});
  for (const ChainId chain : chains) transaction.set(keys::removal(chain, id), removal);
  tree.erase(*file);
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
  const Leases leases = SPATE_TRY(read_all_leases(store_));
  SPATE_TRY(expire(leases, watch_.look(leases, clock_.now()), progress));
  return retire(SPATE_TRY(take_unused_orphans(leases)), progress);
}

Result<> Reclaimer::expire(const Leases& leases, std::span<const ClientId> clients,
                           Progress& progress) {
  while (!clients.empty()) {
    const auto batch = clients.first(std::min(clients.size(), leases_per_transaction));
    SPATE_TRY(kv::run_transaction(store_, [&](kv::Transaction& transaction) -> Result<> {
      for (const ClientId client : batch) {
        SPATE_TRY(expire_lease(transaction, client, leases.at(client).renewal));
      }
      return {};
    }));
    progress.leases_expired += static_cast<size_t>(
        std::ranges::count_if(batch, [&](ClientId client) { return !leases.at(client).released; }));
    clients = clients.subspan(batch.size());
  }
  return {};
}

// Orphans that turn out to be open are forgotten too, to make room, until the sweep comes round.
Result<std::vector<InodeId>> Reclaimer::take_unused_orphans(const Leases& leases) {
  const uint64_t last_covered_look = watch_.lists_newer_than();
  std::set<InodeId> unused;
  for (const auto& [id, look] : sighted_) {
    if (look <= last_covered_look) unused.insert(unused.end(), id);
  }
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
  for (size_t pages = 0; pages < removal_pages_per_step; ++pages) {
    const auto page = SPATE_TRY(removals_.next_page(store_, page_size));
    for (const auto& [key, value] : page) {
      const ChainId chain = keys::chain_in(key);
      if (resting_.contains(chain)) continue;
      const auto removal = wire::decode_record<wire::PendingRemovalT>(value, "a pending removal");
      if (removal) {
        cuts[chain].emplace_back(keys::inode_in(key), removal->epoch, expires_s, ChunkIndex::first,
                                 0);
      } else {
        note(progress, fail(removal.error()));
      }
    }
    if (removals_.at_start()) break;
    const ChainId last_chain = keys::chain_in(page.back().key);
    progress.has_more |= cuts.contains(last_chain);
    removals_.skip_to(keys::removals(last_chain).end);
  }
  return cuts;
}

Result<> Reclaimer::remove_chunks(Progress& progress) {
  const CutsByChain cuts = SPATE_TRY(gather_removals(progress));
  if (cuts.empty()) return {};
  const FailedChains failures = cutter_.cut(cuts);
  for (const auto& [chain, error] : failures) resting_[chain] = clock_.now() + chain_rest;
  SPATE_TRY(kv::run_transaction(store_, [&](kv::Transaction& transaction) -> Result<> {
    for (const auto& [chain, chain_cuts] : cuts) {
      if (failures.contains(chain)) continue;
      for (const wire::Cut& cut : chain_cuts) transaction.clear(keys::removal(chain, cut.inode()));
    }
    return {};
  }));
  return check_all_cut(failures);
}

}  // namespace spate::meta
