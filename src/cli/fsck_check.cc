#include "cli/fsck_check.h"

#include <algorithm>
#include <cerrno>
#include <set>
#include <thread>

#include "base/thread_pool.h"
#include "cli/fsck_replicas.h"
#include "cluster/stripe.h"
#include "meta/namespace_check.h"
#include "meta/seals.h"

namespace spate::cli {
namespace {

using Kind = Finding::Kind;
using Row = Replicas::Row;

constexpr size_t chains_at_once = 8;
constexpr uint32_t page_chunks = wire::max_audit_inodes / wire::max_replicas;
constexpr size_t verifications_at_once = 8;
// Replicas are listed at different moments, and a head may not list a chunk that it is still
// storing. So a suspicion counts only if the chunk stays exactly as it is for this many looks.
constexpr int rechecks = 3;
constexpr Duration recheck_delay = 300ms;

// Fences and removed chunks count as absent, since each replica forgets them in its own time.
bool has_data(const std::optional<wire::ChunkSummary>& chunk) {
  return chunk && chunk->length() > 0;
}

bool is_settled(const Row& row) {
  return std::ranges::all_of(row, [](const auto& chunk) { return !chunk || chunk->settled(); });
}

bool agrees(const Row& row) {
  return std::ranges::none_of(row, has_data) || std::ranges::count(row, row[0]) == std::ssize(row);
}

uint32_t length_of(const Row& row) {
  uint32_t length = 0;
  for (const auto& chunk : row) length = std::max(length, chunk ? chunk->length() : 0);
  return length;
}

Finding finding_about(Kind kind, const wire::ChunkKey& key, std::string_view text) {
  return {.kind = kind,
          .inode = key.inode(),
          .text = fmt::format("chunk {} in chain {} {}", raw(key.index()), raw(key.chain()), text)};
}

// Whether a chunk belongs where it is, by what the meta server said of its inode afterwards.
std::optional<Finding> judge_place(const wire::ChunkKey& key, uint32_t length,
                                   const wire::InspectionT& owner,
                                   const cluster::Routing& routing) {
  if (owner.damaged || owner.removal_pending) return std::nullopt;
  if (!owner.inode || owner.inode->kind != wire::FileKind::file) {
    return finding_about(Kind::leak, key, "belongs to no file, and is not queued for removal");
  }
  const wire::InodeT& file = *owner.inode;
  // Either the layout is newer than the routing, or the metadata check will report it.
  const Result<std::vector<ChainId>> chains = cluster::stripe_chains(file.layout, routing);
  if (!chains) return std::nullopt;
  const size_t position = raw(key.index()) % chains->size();
  if ((*chains)[position] != key.chain()) {
    return finding_about(
        Kind::leak, key,
        fmt::format("is astray: the layout gives chain {}", raw((*chains)[position])));
  }
  if (position >= file.write_reach) {
    return finding_about(Kind::leak, key,
                         "is on a chain that the file is not known to have reached");
  }
  const uint64_t end = uint64_t{raw(key.index())} * file.layout.chunk_bytes() + length;
  if (end <= file.length || file.cutting || file.links == 0) return std::nullopt;
  return finding_about(
      Kind::past_length, key,
      "has bytes past the file's length, from a writer that crashed or is still at work");
}

// What the checks of all the chains share.
struct Shared {
  FsckCluster& cluster;
  const cluster::Routing& routing;
  bool deep;
  FsckReport& report;
  Progress& progress;
  SilentDisks silent;
};

class ChainCheck {
 public:
  ChainCheck(Shared& shared, ChainId chain)
      : shared_(shared), chain_(chain), replicas_(shared.cluster, shared.silent, chain) {}

  // Says whether any replica could be reached.
  Result<bool> run() {
    if (shared_.routing.is_lost(chain_)) return false;  // Only the files on it are worth a finding.
    replicas_.adopt(shared_.routing);
    std::optional<wire::ChunkKey> from = wire::first_key(chain_);
    while (from && !replicas_.members().empty()) {
      const Result<std::optional<wire::ChunkKey>> next = check_page(*from);
      if (next) {
        from = *next;
        replicas_.note_progress();
      } else if (next.error().code == EAGAIN) {
        SPATE_TRY(replicas_.refresh());
      } else {
        return fail(next.error());
      }
    }

    std::string causes;
    for (const std::string& absence : replicas_.absences()) {
      if (!from) shared_.report.add({.kind = Kind::unreachable, .text = absence});
      causes += "; " + absence;
    }
    if (!from) return true;
    shared_.report.add({.kind = Kind::unreachable,
                        .text = fmt::format("chain {} has no replica that can be reached{}",
                                            raw(chain_), causes)});
    return false;
  }

 private:
  struct Suspicion {
    wire::ChunkKey key;
    Finding finding;
  };

  Result<std::optional<wire::ChunkKey>> check_page(const wire::ChunkKey& from) {
    Replicas::Page page = SPATE_TRY(replicas_.list(from, page_chunks));
    std::erase_if(page.rows, [](const auto& row) { return length_of(row.second) == 0; });
    if (shared_.deep) SPATE_TRY(verify(page));
    std::vector<Suspicion> suspicions = SPATE_TRY(find_suspicions(page));
    SPATE_TRY(keep_lasting(page, suspicions));
    for (Suspicion& suspicion : suspicions) shared_.report.add(std::move(suspicion.finding));
    shared_.report.count_chunks(page.rows.size());
    if (!shared_.deep) {
      for (const auto& [key, row] : page.rows) shared_.progress.add_bytes(length_of(row));
    }
    return page.next;
  }

  Result<std::vector<Suspicion>> find_suspicions(const Replicas::Page& page) {
    wire::InspectRequestT request{.chain = chain_};
    for (const auto& [key, row] : page.rows) request.inodes.push_back(raw(key.inode()));
    request.inodes.erase(std::ranges::unique(request.inodes).begin(), request.inodes.end());
    const Result<wire::InspectReplyT> owners = shared_.cluster.serve(request);
    // Not EAGAIN: the deadline has passed already.
    if (!owners) return fail(EIO, "{}", owners.error().message);

    std::vector<Suspicion> suspicions;
    size_t owner = 0;
    for (const auto& [key, row] : page.rows) {
      if (request.inodes[owner] != raw(key.inode())) ++owner;
      if (!is_settled(row)) continue;
      if (!agrees(row))
        suspicions.push_back({key, finding_about(Kind::disagreement, key, describe(row))});
      if (auto finding =
              judge_place(key, length_of(row), *owners->inodes[owner], shared_.routing)) {
        suspicions.push_back({key, *std::move(finding)});
      }
    }
    return suspicions;
  }

  // A removal stays queued until every replica has made it, so this also clears a chunk whose file
  // was reclaimed between the listing and the look at its inode.
  Result<> keep_lasting(const Replicas::Page& page, std::vector<Suspicion>& suspicions) {
    for (int look = 0; look < rechecks && !suspicions.empty(); ++look) {
      std::this_thread::sleep_for(recheck_delay);
      std::vector<Suspicion> lasting;
      for (Suspicion& suspicion : suspicions) {
        if (SPATE_TRY(replicas_.look_at(suspicion.key)) == page.rows.at(suspicion.key)) {
          lasting.push_back(std::move(suspicion));
        }
      }
      suspicions = std::move(lasting);
    }
    return {};
  }

  std::string describe(const Row& row) const {
    std::string text = "differs between replicas:";
    for (size_t i = 0; i < row.size(); ++i) {
      text += fmt::format("{} node {} has ", i == 0 ? "" : ",", raw(replicas_.members()[i].node));
      const std::optional<wire::ChunkSummary>& chunk = row[i];
      text += chunk && chunk->length() > 0
                  ? fmt::format("{} bytes of version {}.{}", chunk->length(),
                                raw(chunk->version().chain()), chunk->version().sequence())
                  : "nothing";
    }
    return text;
  }

  Result<> verify(const Replicas::Page& page) {
    for (size_t member = 0; member < replicas_.members().size(); ++member) {
      wire::ChunkKey& verified_below =
          verified_below_.try_emplace(replicas_.members()[member].disk, wire::first_key(chain_))
              .first->second;
      auto row = page.rows.lower_bound(verified_below);
      while (row != page.rows.end()) {
        std::vector<Replicas::Copy> copies;
        uint64_t bytes = 0;
        for (; row != page.rows.end() && copies.size() < verifications_at_once; ++row) {
          if (!has_data(row->second[member])) continue;
          copies.push_back({row->first, member});
          bytes += length_of(row->second);
        }
        SPATE_TRY(verify_copies(std::move(copies)));
        replicas_.note_progress(member);
        verified_below = wire::key_after(std::prev(row)->first);
        shared_.progress.add_bytes(bytes);
      }
    }
    return {};
  }

  Result<> verify_copies(std::vector<Replicas::Copy> copies) {
    // A repair can fail because a peer was away for a moment, so a failure is tried again.
    for (const bool is_last_try : {false, true}) {
      const auto outcomes = replicas_.verify(copies);
      std::vector<Replicas::Copy> failed;
      bool answered = true;
      for (size_t i = 0; i < outcomes.size(); ++i) {
        const wire::ChunkKey& key = copies[i].key;
        const uint32_t node = raw(replicas_.members()[copies[i].member].node);
        if (outcomes[i]) {
          if (!outcomes[i]->repaired) continue;
          shared_.report.add(finding_about(
              Kind::repaired, key, fmt::format("was damaged on node {}, and is repaired", node)));
        } else if (const Error& error = outcomes[i].error(); Replicas::is_no_answer(error)) {
          answered = false;
        } else if (!is_last_try) {
          failed.push_back(copies[i]);
        } else if (error.code != ENOENT) {
          shared_.report.add(
              finding_about(Kind::damage, key,
                            fmt::format("is unreadable on node {}, and was not repaired: {}", node,
                                        error.message)));
        }
      }
      if (!answered) return fail(EAGAIN, "a replica did not answer");
      if (failed.empty() || is_last_try) break;
      copies = std::move(failed);
      std::this_thread::sleep_for(recheck_delay);
    }
    return {};
  }

  Shared& shared_;
  const ChainId chain_;
  Replicas replicas_;
  // So that a page which is begun again does not read its chunks again.
  std::map<DiskId, wire::ChunkKey> verified_below_;
};

// Gives the chains that cannot be reached.
Result<std::set<ChainId>> check_chains(Shared& shared) {
  std::mutex mutex;
  Result<std::set<ChainId>> lost;
  {
    ThreadPool threads("fsck", chains_at_once);
    for (const auto& chain : shared.routing.message().chains) {
      threads.post([&, id = chain->id] {
        std::unique_lock lock(mutex);
        if (!lost) return;
        lock.unlock();
        const Result<bool> reached = ChainCheck(shared, id).run();
        lock.lock();
        if (!reached) lost = fail(reached.error());
        if (lost && !*reached) lost->insert(id);
      });
    }
  }
  return lost;
}

Result<> report_files_on(const std::set<ChainId>& lost, std::span<const wire::InodeClaim> inodes,
                         Shared& shared) {
  wire::InspectRequestT request;
  for (const wire::InodeClaim& claim : inodes) request.inodes.push_back(raw(claim.id()));
  const wire::InspectReplyT reply = SPATE_TRY(shared.cluster.serve(request));
  for (const auto& found : reply.inodes) {
    if (!found->inode) continue;
    const wire::InodeT& file = *found->inode;
    const bool is_manifest = meta::has_seal(file, SealId{raw(file.id)});
    if (file.links == 0 && !is_manifest) continue;
    const Result<std::vector<ChainId>> chains = meta::reached_chains(file, shared.routing);
    for (size_t i = 0; chains && i < chains->size(); ++i) {
      if (i * file.layout.chunk_bytes() >= file.length || !lost.contains((*chains)[i])) continue;
      shared.report.add(
          {.kind = Kind::unreachable,
           .inode = file.id,
           .text = fmt::format(
               "its data in chain {} {}", raw((*chains)[i]),
               shared.routing.is_lost((*chains)[i]) ? "is lost" : "cannot be reached")});
    }
  }
  return {};
}

}  // namespace

Result<> check_cluster(FsckCluster& cluster, bool deep, FsckReport& report, Progress& progress) {
  const cluster::RoutingPtr routing = SPATE_TRY(cluster.fetch_routing());
  Shared shared{cluster, *routing, deep, report, progress};
  const std::set<ChainId> lost = SPATE_TRY(check_chains(shared));

  meta::NamespaceCheck check;
  check.on_flaw = [&](wire::FlawT flaw) {
    report.add({Kind::metadata, flaw.inode, std::move(flaw.name), std::move(flaw.text)});
  };
  check.on_inodes = [&](std::span<const wire::InodeClaim> inodes) -> Result<> {
    report.count_inodes(inodes.size());
    for (size_t i = 0; i < inodes.size(); ++i) progress.add_file();
    return lost.empty() ? Result<>() : report_files_on(lost, inodes, shared);
  };
  SPATE_TRY(meta::check_namespace(cluster, check));
  return report.name_files(cluster);
}

}  // namespace spate::cli
