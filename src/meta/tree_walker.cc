#include "meta/tree_walker.h"

#include "meta/keys.h"
#include "meta/trees.h"

namespace spate::meta {
namespace {

constexpr size_t queued_per_step = 64;

Result<> adopt_entry(Trees& trees, const Inode& directory, const Entry& entry) {
  Inode child = SPATE_TRY(trees.inodes().load_child(directory.id, entry));
  if (SPATE_TRY(trees.adopt(directory, child))) trees.inodes().save_bookkeeping(child);
  return {};
}

// Goes on with one queued directory, for up to `limit` entries. Gives the amount of work done.
Result<size_t> walk_directory(Trees& trees, const std::string& key, size_t limit) {
  kv::Transaction& transaction = trees.inodes().transaction();
  auto cursor = SPATE_TRY(read_record<wire::DirectoryCursorT>(transaction, key, "a walk's cursor"));
  if (!cursor) return 0;
  const InodeId id = keys::inode_in(key);
  const std::optional<Inode> directory = SPATE_TRY(trees.inodes().find(id));
  if (!directory) return fail(EBADMSG, "inode {} is queued for a walk, but is missing", raw(id));
  const auto entries = SPATE_TRY(trees.inodes().entries(id, cursor->after, limit));
  size_t done = 0;
  for (const Entry& entry : entries) {
    const Result<> adopted = adopt_entry(trees, *directory, entry);
    if (!adopted && adopted.error().code == postponed) break;
    // Damage is for fsck to report. It must not keep the rest from being counted.
    if (!adopted && !is_damage(adopted.error())) return fail(adopted.error());
    cursor->after = entry.name;
    ++done;
    if (transaction.is_getting_old()) break;
  }
  if (done == entries.size() && done < limit) {
    transaction.clear(key);
    return done + 1;
  }
  if (done > 0) transaction.set(key, wire::encode_record(*cursor));
  return done;
}

}  // namespace

TreeWalker::TreeWalker(kv::Store& store, const io::Clock& clock, size_t batch_entries)
    : store_(store),
      clock_(clock),
      batch_entries_(batch_entries),
      walks_(keys::walks()),
      ended_trees_(keys::ended_trees()) {}

Result<bool> TreeWalker::step() {
  const Result<bool> has_more = walk();
  SPATE_TRY(drop_ended_trees());
  return has_more;
}

Result<bool> TreeWalker::walk() {
  const bool begins_lap = walks_.at_start();
  const auto queued = SPATE_TRY(walks_.next_page(store_, queued_per_step));
  if (queued.empty()) return !begins_lap;

  // Directories take turns, so that one which is huge, or fails, holds up no others.
  walks_.skip_to(queued.front().key + '\0');
  size_t visited = 0;
  size_t done = 0;
  Result<> damage;
  const auto walk_batch = [&](kv::Transaction& transaction, size_t limit) -> Result<> {
    Inodes inodes(transaction, clock_.wall_time());
    Trees trees(inodes);
    for (visited = done = 0; visited < queued.size() && done < limit; ++visited) {
      if (visited > 0 && transaction.is_getting_old()) break;
      const Result<size_t> walked = walk_directory(trees, queued[visited].key, limit - done);
      if (!walked && !is_damage(walked.error())) return fail(walked.error());
      if (!walked) damage = fail(walked.error());
      done += walked.value_or(0);
    }
    return {};
  };
  SPATE_TRY(run_batch(store_, batch_entries_, walk_batch));
  walks_.skip_to(queued[visited - 1].key + '\0');
  if (done == 0) SPATE_TRY(damage);
  return done > 0;
}

// An ended tree passes charges on until no inode bears its tag, or that of a tree inside it.
Result<> TreeWalker::drop_ended_trees() {
  const auto ended = SPATE_TRY(ended_trees_.next_page(store_, queued_per_step));
  if (ended.empty()) return {};
  return kv::run_transaction(store_, [&](kv::Transaction& transaction) -> Result<> {
    for (const kv::KeyValue& record : ended) {
      const InodeId tree = keys::inode_in(record.key);
      const std::string counter = keys::tree_inodes(tree);
      // The first look keeps a tree that is still in use from causing conflicts.
      const Result<uint64_t> inodes = read_counter(transaction, counter, kv::Read::snapshot);
      if (!inodes && is_damage(inodes.error())) continue;
      if (!inodes) return fail(inodes.error());
      if (*inodes != 0 ||
          SPATE_TRY(read_counter(transaction, counter, kv::Read::serializable)) != 0 ||
          !SPATE_TRY(transaction.get(record.key, kv::Read::serializable))) {
        continue;
      }
      for (const std::string& key :
           {keys::tree(tree), keys::tree_bytes(tree), counter, record.key}) {
        transaction.clear(key);
      }
    }
    return {};
  });
}

}  // namespace spate::meta
