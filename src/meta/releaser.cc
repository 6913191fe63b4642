#include "meta/releaser.h"

#include "meta/keys.h"
#include "meta/links.h"

namespace spate::meta {
namespace {

constexpr size_t max_sighted_marks = 131072;
constexpr size_t marks_per_page = 1024;
constexpr size_t releases_per_transaction = 128;

}  // namespace

Releaser::Releaser(kv::Store& store, const io::Clock& clock)
    : store_(store), clock_(clock), marks_(keys::releases()) {}

Result<> Releaser::sight_marks() {
  while (sighted_.size() < max_sighted_marks) {
    for (auto& [key, mark] : SPATE_TRY(marks_.next_page(store_, marks_per_page))) {
      Sighting& sighting = sighted_[keys::inode_in(key)];
      if (sighting.mark != mark) sighting = {std::move(mark), watch_.next_look()};
    }
    if (marks_.at_start()) break;
  }
  return {};
}

Result<> Releaser::settle(kv::Transaction& transaction, InodeId id,
                          const Sighting& sighting) const {
  if (SPATE_TRY(transaction.get(keys::release(id), kv::Read::serializable)) != sighting.mark)
    return {};
  transaction.clear(keys::release(id));
  Inodes inodes(transaction, clock_.wall_time());
  std::optional<Inode> file = SPATE_TRY(inodes.find(id));
  if (!file || kv::encode_counter(std::exchange(file->release_mark, 0)) != sighting.mark) return {};
  std::optional<Object> object = SPATE_TRY(read_object(transaction, *file));
  if (!sighting.is_open && object && wire::is_same_as_object(*file, *object) &&
      file->seals.empty() && !file->cutting) {
    start_epoch(inodes, *file);
    // A writer whose lease has expired is in no list. It gets an error, as after a sealing.
    file->sealed_epoch = file->epoch;
    file->backed = true;
    ++file->data_version;
    file->allocated_bytes = object->loaded_bytes = file->length;
    object->pinned_s = 0;
    write_object(transaction, id, *object);
  }
  inodes.save_bookkeeping(*file);
  return {};
}

Result<> Releaser::step() {
  SPATE_TRY(sight_marks());
  if (sighted_.empty()) return {};
  const Leases leases = SPATE_TRY(read_all_leases(store_));
  watch_.look(leases, clock_.now());
  const uint64_t last_covered_look = watch_.lists_newer_than();
  std::vector<InodeId> due;
  for (const auto& [id, sighting] : sighted_) {
    if (sighting.look <= last_covered_look) due.push_back(id);
  }
  for (const auto& [client, lease] : leases) {
    if (due.empty() || !lease.has_open_files) continue;
    for (const InodeId id : SPATE_TRY(read_open_files(store_, client))) {
      if (std::ranges::binary_search(due, id)) sighted_.at(id).is_open = true;
    }
  }

  for (std::span rest(due); !rest.empty();) {
    const auto batch = rest.first(std::min(rest.size(), releases_per_transaction));
    SPATE_TRY(kv::run_transaction(store_, [&](kv::Transaction& transaction) -> Result<> {
      for (const InodeId id : batch) {
        for (const std::string& key : {keys::release(id), keys::inode(id), keys::object(id)}) {
          transaction.prefetch(key);
        }
      }
      for (const InodeId id : batch) {
        const Result<> settled = settle(transaction, id, sighted_.at(id));
        if (!settled && !is_damage(settled.error())) return settled;
      }
      return {};
    }));
    for (const InodeId id : batch) sighted_.erase(id);
    rest = rest.subspan(batch.size());
  }
  return {};
}

}  // namespace spate::meta
