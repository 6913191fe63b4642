#include "meta/seals.h"

#include "meta/keys.h"
#include "meta/permissions.h"
#include "meta/records.h"

namespace spate::meta {

Result<std::optional<Seal>> read_seal(kv::Transaction& transaction, SealId id) {
  return read_record<Seal>(transaction, keys::seal(id), "a seal's record");
}

void write_seal(kv::Transaction& transaction, SealId id, const Seal& seal) {
  transaction.set(keys::seal(id), wire::encode_record(seal));
}

Result<std::vector<uint64_t>> revoked_among(kv::Transaction& transaction,
                                            std::span<const uint64_t> seals) {
  for (const uint64_t id : seals) transaction.prefetch(keys::seal(SealId{id}));
  std::vector<uint64_t> revoked;
  for (const uint64_t id : seals) {
    const Result<std::optional<Seal>> seal = read_seal(transaction, SealId{id});
    // A damaged record must not cost a client its lease.
    if (!seal && !is_damage(seal.error())) return fail(seal.error());
    if (!seal || !*seal || !is_usable(**seal)) revoked.push_back(id);
  }
  return revoked;
}

Result<uint64_t> route_generation(kv::Transaction& transaction) {
  return read_counter(transaction, keys::route_generation(), kv::Read::snapshot);
}

Result<> Freezing::freeze(Inode inode, const wire::CallerT& caller) {
  if (has_seal(inode, seal_)) return {};
  if (!may_freeze(caller, inode)) {
    return fail(EPERM, "it belongs to user {}, and user {} may not write to it", inode.uid,
                caller.uid);
  }
  if (inode.seals.size() >= wire::max_seals_of_inode) {
    return fail(EMLINK, "it is in {} sealed trees already", wire::max_seals_of_inode);
  }
  add_seal(inodes_, inode, seal_);
  inodes_.save_bookkeeping(inode);
  ++frozen_;
  if (inode.cutting) unfenced_.files.push_back(raw(inode.id));
  if (is_directory(inode)) {
    inodes_.transaction().set(keys::freeze(seal_, inode.id),
                              wire::encode_record(wire::DirectoryCursorT{}));
  }
  return {};
}

void Freezing::finish() {
  kv::Transaction& transaction = inodes_.transaction();
  if (frozen_ > 0) transaction.add(keys::seal_inodes(seal_), frozen_);
  if (unfenced_.files.empty()) return;
  transaction.add(keys::seal_unfenced(seal_), std::ssize(unfenced_.files));
  transaction.set(keys::fence_batch(seal_, InodeId{unfenced_.files.front()}),
                  wire::encode_record(unfenced_));
}

void add_seal(Inodes& inodes, Inode& inode, SealId seal) {
  // Under another seal nobody has had a grant since that one's cut, and its manifest has the epoch.
  if (inode.write_reach > 0 && inode.seals.empty()) {
    inodes.begin_cut(inode);
    inode.sealed_epoch = inode.epoch;
  }
  inode.seals.push_back(raw(seal));
}

void keep_end(std::string& text, size_t max_bytes) {
  constexpr std::string_view gap = "...";
  if (text.size() > max_bytes) text.replace(0, text.size() - max_bytes + gap.size(), gap);
}

void end_seal(kv::Transaction& transaction, SealId id) {
  for (const std::string& key :
       {keys::seal(id), keys::seal_inodes(id), keys::seal_unfenced(id), keys::revocation(id)}) {
    transaction.clear(key);
  }
  transaction.set(keys::orphan(manifest_of(id)), "");
}

}  // namespace spate::meta
