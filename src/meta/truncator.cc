#include "meta/truncator.h"

#include <algorithm>
#include <cerrno>

#include "meta/inodes.h"
#include "meta/keys.h"

namespace spate::meta {
namespace {

constexpr size_t intents_per_batch = 256;
static_assert(intents_per_batch <= wire::max_cuts_per_request);

wire::Cut cut_at_length(const Inode& file, WallTime now) {
  const uint32_t chunk_bytes = file.layout.chunk_bytes();
  return {file.id, file.epoch, grant_expiry_s(now),
          static_cast<ChunkIndex>(file.length / chunk_bytes),
          static_cast<uint32_t>(file.length % chunk_bytes)};
}

}  // namespace

Truncator::Truncator(kv::Store& store, const io::Clock& clock, Cutter& cutter, GetRouting routing)
    : store_(store),
      clock_(clock),
      cutter_(cutter),
      routing_(std::move(routing)),
      intents_(keys::intents()) {}

Result<> Truncator::finish(InodeId file) {
  const std::optional<Inode> cutting = SPATE_TRY(load_if_cutting(file));
  if (!cutting) return {};
  Result<> outcome = waiting_++ < max_waiting
                         ? cut({*cutting})
                         : fail(EAGAIN, "too many truncations are waiting for storage nodes");
  --waiting_;
  return outcome;
}

Result<> Truncator::finish_all(std::span<const InodeId> ids) {
  std::vector<Inode> files;
  Result<> loaded;
  SPATE_TRY(kv::run_transaction(store_, [&](kv::Transaction& transaction) -> Result<> {
    Inodes inodes(transaction, clock_.wall_time());
    files.clear();
    for (const InodeId id : ids) transaction.prefetch(keys::inode(id));
    for (const InodeId id : ids) {
      Result<std::optional<Inode>> file = inodes.find(id);
      if (!file) {
        if (!is_damage(file.error())) return fail(file.error());
        // One damaged inode must not hold up the others.
        loaded = fail(file.error());
      } else if (std::optional<Inode>& found = *file; found && found->cutting) {
        files.push_back(*std::move(found));
      }
    }
    return {};
  }));
  if (!files.empty()) SPATE_TRY(cut(files));
  return loaded;
}

Result<> Truncator::finish_intents() {
  const auto page = SPATE_TRY(intents_.next_page(store_, intents_per_batch));
  if (page.empty()) return {};
  std::vector<InodeId> ids;
  ids.reserve(page.size());
  for (const kv::KeyValue& intent : page) ids.push_back(keys::inode_in(intent.key));
  return finish_all(ids);
}

Result<std::optional<Inode>> Truncator::load_if_cutting(InodeId id) {
  return kv::transact(store_, [&](kv::Transaction& transaction) -> Result<std::optional<Inode>> {
    std::optional<Inode> file = SPATE_TRY(Inodes(transaction, clock_.wall_time()).find(id));
    if (!file || !file->cutting) return std::nullopt;
    return *std::move(file);
  });
}

Result<> Truncator::cut(const std::vector<Inode>& files) {
  const cluster::RoutingPtr routing = routing_();
  const WallTime now = clock_.wall_time();
  Result<> placed;
  CutsByChain cuts;
  std::vector<std::pair<const Inode*, std::vector<ChainId>>> sent;
  for (const Inode& file : files) {
    Result<std::vector<ChainId>> chains = reached_chains(file, *routing);
    if (!chains) {
      const Error& error = chains.error();
      placed = fail(error.code == EREMCHG ? EAGAIN : error.code, "{}", error.message);
      continue;
    }
    for (const ChainId chain : *chains) cuts[chain].push_back(cut_at_length(file, now));
    sent.emplace_back(&file, *std::move(chains));
  }

  const FailedCuts failures = cut_all_possible(cutter_, cuts);
  std::vector<const Inode*> finished;
  for (const auto& [file, chains] : sent) {
    const auto has_failed = [&, id = file->id](ChainId chain) {
      return failures.contains({chain, id});
    };
    if (std::ranges::none_of(chains, has_failed)) finished.push_back(file);
  }
  SPATE_TRY(mark_finished(finished));
  SPATE_TRY(check_all_cut(failures));
  return placed;
}

Result<> Truncator::mark_finished(const std::vector<const Inode*>& files) {
  return kv::run_transaction(store_, [&](kv::Transaction& transaction) -> Result<> {
    Inodes inodes(transaction, clock_.wall_time());
    for (const Inode* cut_file : files) transaction.prefetch(keys::inode(cut_file->id));
    for (const Inode* cut_file : files) {
      std::optional<Inode> file = SPATE_TRY(inodes.find(cut_file->id));
      if (!file || !file->cutting || file->epoch != cut_file->epoch) continue;
      inodes.end_cut(*file);
      inodes.save_bookkeeping(*file);
    }
    return {};
  });
}

}  // namespace spate::meta
