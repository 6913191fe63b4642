#include "meta/sealer.h"

#include <future>

#include "base/text.h"
#include "meta/keys.h"
#include "meta/leases.h"
#include "meta/path.h"
#include "meta/seals.h"

namespace spate::meta {
namespace {

constexpr size_t directories_per_step = 256;
// So that the storage nodes have work while the store reads and commits.
constexpr size_t fence_batches_at_once = 4;
constexpr size_t revocations_per_step = 16;
constexpr size_t max_obstacle_bytes = 8 * kib;

// Waiting will not get the walk past these.
bool is_obstacle(const Error& error) {
  return error.code == EPERM || error.code == EMLINK || is_damage(error);
}

// One transaction's share of a seal's walk. A queued directory is frozen, so its entries hold
// still.
class FreezeBatch {
 public:
  FreezeBatch(Inodes& inodes, SealId id, const Caller& caller, size_t limit)
      : inodes_(inodes), freezing_(inodes, id), caller_(caller), room_(limit) {}

  // Gives how many of the directories it has come to.
  Result<size_t> run(std::span<const kv::KeyValue> queued) {
    size_t visited = 0;
    while (visited < queued.size() && room_ > 0) {
      SPATE_TRY(visit(queued[visited++].key));
      if (inodes_.transaction().is_getting_old()) break;
    }
    freezing_.finish();
    return visited;
  }

 private:
  Result<> visit(const std::string& key) {
    kv::Transaction& transaction = inodes_.transaction();
    auto cursor =
        SPATE_TRY(read_record<wire::DirectoryCursorT>(transaction, key, "a seal's cursor"));
    if (!cursor) return {};
    const InodeId directory = keys::inode_in(key);
    const std::vector<Entry> entries = SPATE_TRY(inodes_.entries(directory, cursor->after, room_));
    for (const Entry& entry : entries) {
      if (const Result<> frozen = freeze(directory, entry); !frozen) {
        const std::string path = SPATE_TRY(path_to(inodes_, directory));
        return fail_about(printable(path + (path.ends_with('/') ? "" : "/") + entry.name),
                          frozen.error());
      }
    }
    if (entries.size() < room_) {
      transaction.clear(key);
    } else {
      transaction.set(key,
                      wire::encode_record(wire::DirectoryCursorT{.after = entries.back().name}));
    }
    room_ -= std::max<size_t>(entries.size(), 1);
    return {};
  }

  Result<> freeze(InodeId directory, const Entry& entry) {
    return freezing_.freeze(SPATE_TRY(inodes_.load_child(directory, entry)), caller_);
  }

  Inodes& inodes_;
  Freezing freezing_;
  const Caller& caller_;
  size_t room_;
};

Result<> block_seal(kv::Store& store, SealId id, Error obstacle) {
  keep_end(obstacle.message, max_obstacle_bytes);
  return kv::run_transaction(store, [&](kv::Transaction& transaction) -> Result<> {
    std::optional<Seal> seal = SPATE_TRY(read_seal(transaction, id));
    if (!seal) return {};
    seal->obstacle = std::make_unique<wire::FailureT>(
        wire::FailureT{.code = obstacle.code, .message = obstacle.message});
    write_seal(transaction, id, *seal);
    return {};
  });
}

}  // namespace

Sealer::Sealer(kv::Store& store, const io::Clock& clock, Truncator& truncator, size_t batch_entries)
    : store_(store),
      clock_(clock),
      truncator_(truncator),
      batch_entries_(batch_entries),
      freezes_(keys::freezes()),
      fence_batches_(keys::fence_batches()),
      revocations_(keys::revocations()) {}

Result<bool> Sealer::freeze() {
  const bool begins_lap = freezes_.at_start();
  auto queued = SPATE_TRY(freezes_.next_page(store_, directories_per_step));
  if (queued.empty()) return !begins_lap && std::exchange(lap_had_work_, false);
  const SealId id = keys::seal_in(queued.front().key);
  std::erase_if(queued, [&](const kv::KeyValue& item) { return keys::seal_in(item.key) != id; });
  // A seal that is blocked, or fails, holds up no others.
  freezes_.skip_to(keys::freezes(id).end);

  size_t visited = 0;
  const auto freeze_batch = [&](kv::Transaction& transaction, size_t limit) -> Result<> {
    const std::optional<Seal> seal = SPATE_TRY(read_seal(transaction, id));
    if (!seal) {
      for (const kv::KeyValue& item : queued) transaction.clear(item.key);
      visited = queued.size();
    } else if (!seal->obstacle) {
      Inodes inodes(transaction, clock_.wall_time());
      visited = SPATE_TRY(FreezeBatch(inodes, id, *seal->caller, limit).run(queued));
    }
    return {};
  };
  if (const Result<> frozen = run_batch(store_, batch_entries_, freeze_batch); !frozen) {
    if (!is_obstacle(frozen.error())) return fail(frozen.error());
    SPATE_TRY(block_seal(store_, id, frozen.error()));
  } else if (visited > 0) {
    freezes_.skip_to(queued[visited - 1].key + '\0');
    lap_had_work_ = true;
  }
  return true;
}

Result<bool> Sealer::fence() {
  const bool begins_lap = fence_batches_.at_start();
  const auto batches = SPATE_TRY(fence_batches_.next_page(store_, fence_batches_at_once));
  std::vector<std::future<Result<>>> outcomes;
  outcomes.reserve(batches.size());
  for (const kv::KeyValue& batch : batches) {
    outcomes.push_back(
        std::async(std::launch::async, [this, &batch] { return fence_batch(batch); }));
  }
  for (std::future<Result<>>& outcome : outcomes) SPATE_TRY(outcome.get());
  return !batches.empty() || !begins_lap;
}

// A batch outlives its seal, since its files cannot grow until they are cut.
Result<> Sealer::fence_batch(const kv::KeyValue& stored) {
  const auto batch =
      SPATE_TRY(wire::decode_record<wire::FenceBatchT>(stored.value, "a batch of files to fence"));
  std::vector<InodeId> files;
  files.reserve(batch.files.size());
  for (const uint64_t file : batch.files) files.push_back(InodeId{file});
  SPATE_TRY(truncator_.finish_all(files));

  const SealId id = keys::seal_in(stored.key);
  return kv::run_transaction(store_, [&](kv::Transaction& transaction) -> Result<> {
    if (!SPATE_TRY(transaction.get(stored.key, kv::Read::serializable))) return {};
    transaction.clear(stored.key);
    if (SPATE_TRY(read_seal(transaction, id))) {
      transaction.add(keys::seal_unfenced(id), -std::ssize(files));
    }
    return {};
  });
}

Result<bool> Sealer::unseal() {
  const auto revoked = SPATE_TRY(revocations_.next_page(store_, revocations_per_step));
  for (const kv::KeyValue& revocation : revoked) {
    const SealId id = keys::seal_in(revocation.key);
    const size_t clients = SPATE_TRY(count_seal_holders(store_, id));
    const std::string count = kv::encode_counter(clients);
    if (clients > 0 && count == revocation.value) continue;
    SPATE_TRY(kv::run_transaction(store_, [&](kv::Transaction& transaction) -> Result<> {
      if (!SPATE_TRY(transaction.get(revocation.key, kv::Read::serializable))) return {};
      if (clients == 0) {
        end_seal(transaction, id);
      } else {
        transaction.set(revocation.key, count);
      }
      return {};
    }));
  }
  return !revocations_.at_start();
}

}  // namespace spate::meta
