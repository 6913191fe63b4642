#include "sim/audit.h"

#include <fmt/format.h>

namespace spate::sim {
namespace {

Result<std::vector<wire::ChunkKey>> keys_of(chunk::ChunkStore& store, ChainId chain) {
  return store.list(wire::first_key(chain), wire::last_key(chain), SIZE_MAX);
}

}  // namespace

template <class T>
Result<T> Audit::wait_for(const std::function<void(Callback<T>)>& start) {
  const auto outcome = std::make_shared<std::optional<Result<T>>>();
  start([outcome](Result<T> result) { *outcome = std::move(result); });
  world_.run_until([&] { return outcome->has_value(); }, 1ms, 1s);
  return std::move(*outcome).value_or(fail(ETIMEDOUT, "a callback has not run"));
}

Result<std::vector<std::pair<std::string, Drive*>>> Audit::drives() {
  std::vector<std::pair<std::string, Drive*>> found;
  for (const Node& node : cluster_.nodes) {
    if (node.lost) continue;
    if (!node.is_running()) return fail(EAGAIN, "{} is not running", node.process.name());
    for (const auto& drive : node.drives) found.emplace_back(node.process.name(), drive.get());
  }
  return found;
}

Result<> Audit::is_healthy() {
  for (const auto& chain : cluster_.routing().message().chains) {
    const auto stays = [&](const wire::ChainMember& member) {
      const Node* node = cluster_.node_of(member.disk());
      return member.state() == wire::ReplicaState::serving && node != nullptr && !node->draining;
    };
    if (chain->members.size() != cluster_.replicas || !std::ranges::all_of(chain->members, stays)) {
      return fail(EAGAIN, "chain {} is not as it should be", raw(chain->id));
    }
  }
  const wire::StatusReplyT status = SPATE_TRY(wait_for<wire::StatusReplyT>(
      [&](auto done) { cluster_.ask(wire::StatusRequestT{}, std::move(done)); }));
  if (status.healthy) return {};
  return fail(EAGAIN, "the manager says: {}", fmt::join(status.problems, "; "));
}

Result<Audit::Copies> Audit::read_copies(chunk::ChunkStore& store, ChainId chain) {
  Copies copies;
  for (const wire::ChunkKey& key : SPATE_TRY(keys_of(store, chain))) {
    const chunk::Versions versions = SPATE_TRY(store.find(key));
    if (versions.pending || !versions.committed)
      return fail(EAGAIN, "{} is pending", describe(key));
    const wire::ChunkHeaderT& header = copies[key].header = *versions.committed;
    if (header.length == 0) continue;
    const chunk::ChunkBytes bytes = SPATE_TRY(wait_for<chunk::ChunkBytes>(
        [&](auto done) { store.read(key, header.version, 0, header.length, std::move(done)); }));
    if (!checksums_match(checksum_salt(key), 0, bytes.data.span(), bytes.checksums)) {
      return fail(EBADMSG, "{} is damaged", describe(key));
    }
    copies[key].bytes = bytes.data.view();
    copies[key].data = SPATE_TRY(store.data_ranges(key, header.version));
  }
  return copies;
}

Result<> Audit::has_converged() {
  SPATE_TRY(is_healthy());
  for (const ChainId chain : chains_) {
    const std::vector<wire::ChainMember> members = cluster_.routing().chain(chain)->members;
    std::optional<Copies> first;
    for (const auto& [name, drive] : SPATE_TRY(drives())) {
      Result<Copies> copies = read_copies(*drive->store, chain);
      if (!copies) return fail_about(name, copies.error());
      if (std::ranges::count(members, drive->id, &wire::ChainMember::disk) == 0) {
        if (copies->empty()) continue;
        return fail(EAGAIN, "{} holds chunks of chain {}, but is not in it", name, raw(chain));
      }
      if (first && *first != *copies) {
        return fail(EAGAIN, "{} differs from another replica of chain {}", name, raw(chain));
      }
      first = *std::move(copies);
    }
  }
  return {};
}

Result<> Audit::uses_no_space() {
  for (const auto& [name, drive] : SPATE_TRY(drives())) {
    const uint64_t used_bytes = drive->store->usage().used_bytes;
    if (used_bytes > 0) return fail(EAGAIN, "{} still uses {} bytes", name, used_bytes);
    if (!drive->store->chain_usage().empty()) return fail(EAGAIN, "{} still charges a chain", name);
  }
  return {};
}

Result<> Audit::holds_no_chunks() {
  for (const auto& [name, drive] : SPATE_TRY(drives())) {
    for (const ChainId chain : chains_) {
      const std::vector<wire::ChunkKey> keys = SPATE_TRY(keys_of(*drive->store, chain));
      if (!keys.empty()) return fail(EAGAIN, "{} still holds {}", name, describe(keys.front()));
    }
  }
  return uses_no_space();
}

}  // namespace spate::sim
