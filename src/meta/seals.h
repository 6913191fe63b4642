// The records of seals. A seal's id is that of the inode that holds its manifest, and it lives for
// as long as its record does.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "meta/inodes.h"
#include "wire/seal.h"

namespace spate::meta {

using Seal = wire::SealRecordT;

inline InodeId manifest_of(SealId seal) { return InodeId{raw(seal)}; }

inline bool has_seal(const Inode& inode, SealId seal) {
  return std::ranges::find(inode.seals, raw(seal)) != inode.seals.end();
}

Result<std::optional<Seal>> read_seal(kv::Transaction& transaction, SealId id);
void write_seal(kv::Transaction& transaction, SealId id, const Seal& seal);

// Whether clients may answer from its manifest.
inline bool is_usable(const Seal& seal) { return seal.committed && !seal.revoked; }

// Those whose manifests must not be used. It conflicts with the revocation of any other.
Result<std::vector<uint64_t>> revoked_among(kv::Transaction& transaction,
                                            std::span<const uint64_t> seals);

// Rises whenever a route that FindSeal gave out may have changed. A snapshot read.
Result<uint64_t> route_generation(kv::Transaction& transaction);

// One transaction's share of freezing a tree.
class Freezing {
 public:
  Freezing(Inodes& inodes, SealId seal) : inodes_(inodes), seal_(seal) {}

  // Tags and saves the inode, unless it has the tag. A directory is queued for a later transaction,
  // which alone is sure to see all that was put into it. EPERM if `caller` may not, and EMLINK if
  // the inode has too many seals.
  Result<> freeze(Inode inode, const wire::CallerT& caller);
  // Counts what was frozen, and queues the files that have yet to be fenced.
  void finish();

 private:
  Inodes& inodes_;
  const SealId seal_;
  int64_t frozen_ = 0;
  wire::FenceBatchT unfenced_;
};

// Tags the inode, and begins the cut that shuts out a file's writers. The caller saves it.
void add_seal(Inodes& inodes, Inode& inode, SealId seal);

// Cuts off the start of a text that begins with a path. A tree may lie at any depth, but a seal's
// record and a reply about it must each fit a stored value.
void keep_end(std::string& text, size_t max_bytes);

// Voids the seal's tags, and leaves its manifest to be reclaimed. Its queues drain by themselves.
void end_seal(kv::Transaction& transaction, SealId id);

}  // namespace spate::meta
