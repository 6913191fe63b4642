#include "cli/fsck_replicas.h"

#include <algorithm>
#include <cerrno>
#include <thread>

namespace spate::cli {
namespace {

constexpr Duration list_timeout = 5s;
// A replica may have to fetch a chunk from each of the others.
constexpr Duration verify_timeout = 30s;
// Long enough for the manager to take a dead disk out of its chains.
constexpr Duration patience = 2 * wire::failure_timeout;
constexpr Duration replica_retry_delay = 200ms;

}  // namespace

void SilentDisks::add(DiskId disk, std::string cause) {
  const std::lock_guard lock(mutex_);
  causes_.try_emplace(disk, std::move(cause));
}

std::optional<std::string> SilentDisks::cause(DiskId disk) const {
  const std::lock_guard lock(mutex_);
  const auto found = causes_.find(disk);
  return found == causes_.end() ? std::nullopt : std::optional(found->second);
}

void Replicas::adopt(const cluster::Routing& routing) {
  members_.clear();
  absences_.clear();
  const wire::ChainT* chain = routing.chain(chain_);
  if (chain == nullptr) return;
  if (std::exchange(version_, chain->version) != chain->version) failing_since_.clear();
  for (const wire::ChainMember& member : chain->members) {
    if (member.state() != wire::ReplicaState::serving &&
        member.state() != wire::ReplicaState::leaving) {
      continue;
    }
    const wire::NodeRouteT* node = routing.node(member.node());
    const std::optional<std::string> cause =
        node == nullptr ? "it has no address" : silent_.cause(member.disk());
    if (cause) {
      absences_.push_back(fmt::format("disk {:016x} of node {} does not answer: {}",
                                      raw(member.disk()), raw(member.node()), *cause));
    } else {
      members_.push_back({member.disk(), member.node(), node->address});
    }
  }
}

Result<> Replicas::refresh() {
  std::this_thread::sleep_for(replica_retry_delay);
  adopt(*SPATE_TRY(cluster_.fetch_routing()));
  return {};
}

void Replicas::note_failure(const Member& member, const Error& error) {
  const TimePoint now = std::chrono::steady_clock::now();
  if (now - failing_since_.try_emplace(member.disk, now).first->second >= patience) {
    silent_.add(member.disk, error.message);
  }
}

Result<Replicas::Page> Replicas::list(const wire::ChunkKey& from, uint32_t limit) {
  std::vector<FsckCluster::Addressed<wire::InventoryRequestT>> calls;
  calls.reserve(members_.size());
  for (const Member& member : members_) {
    calls.push_back(
        {member.address,
         {.disk = member.disk, .chain_version = version_, .from = from, .limit = limit}});
  }
  const auto replies = cluster_.call_all(calls, io::Lane::metadata, list_timeout);

  Page page;
  bool answered = true;
  for (size_t i = 0; i < replies.size(); ++i) {
    if (!replies[i]) {
      note_failure(members_[i], replies[i].error());
      answered = false;
      continue;
    }
    const std::vector<wire::ChunkSummary>& chunks = replies[i]->chunks;
    for (const wire::ChunkSummary& chunk : chunks) {
      page.rows.try_emplace(chunk.key(), members_.size()).first->second[i] = chunk;
    }
    if (!replies[i]->more || chunks.empty()) continue;
    const wire::ChunkKey next = wire::key_after(chunks.back().key());
    page.next = std::min(page.next.value_or(next), next);
  }
  if (!answered) return fail(EAGAIN, "a replica did not answer");
  // Past the end of the shortest listing, nothing is known of that replica.
  if (page.next) page.rows.erase(page.rows.lower_bound(*page.next), page.rows.end());
  return page;
}

Result<Replicas::Row> Replicas::look_at(const wire::ChunkKey& key) {
  Page page = SPATE_TRY(list(key, 1));
  return std::move(page.rows.try_emplace(key, members_.size()).first->second);
}

std::vector<Result<wire::VerifyReplyT>> Replicas::verify(std::span<const Copy> copies) {
  std::vector<FsckCluster::Addressed<wire::VerifyRequestT>> calls;
  calls.reserve(copies.size());
  for (const auto& [key, member] : copies) {
    auto& [address, request] = calls.emplace_back();
    address = members_[member].address;
    request.disk = members_[member].disk;
    request.key = key;
  }
  auto outcomes = cluster_.call_all(calls, io::Lane::read, verify_timeout);
  for (size_t i = 0; i < outcomes.size(); ++i) {
    if (!outcomes[i] && is_no_answer(outcomes[i].error())) {
      note_failure(members_[copies[i].member], outcomes[i].error());
    }
  }
  return outcomes;
}

}  // namespace spate::cli
