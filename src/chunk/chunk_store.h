// One disk's chunks. Each has a committed version, a pending one, or both. The store belongs to
// one Scheduler: every call is made there, and every callback runs there, never inside the call.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/buffer.h"
#include "base/result.h"
#include "wire/cluster.h"
#include "wire/storage.h"

namespace spate::chunk {

// Either is null where the chunk has no such version.
struct Versions {
  std::shared_ptr<const wire::ChunkHeaderT> committed;
  std::shared_ptr<const wire::ChunkHeaderT> pending;

  const wire::ChunkHeaderT* latest() const { return pending ? pending.get() : committed.get(); }
};

// In order, and without overlap.
using Ranges = std::vector<wire::ByteRange>;

// A write, a punch, a truncation, a removal or a whole state: the new version is `header.length`
// bytes, made of the first `keep_bytes` of the latest version, then zeros, with `data` laid over
// them and `holes` punched out.
struct Mutation {
  wire::ChunkKey key;
  wire::ChunkHeaderT header;
  uint32_t keep_bytes = 0;
  uint32_t offset = 0;
  Buffer data;
  // The block checksums of `data`, which the caller has verified. With `keep_bytes` zero they are
  // stored as they are, so a damaged chunk can be copied and stay damaged.
  std::vector<uint32_t> checksums;
  // These become zeros, and the blocks that they cover up to the length take no space. Beside
  // `data`, they must cover whole blocks only.
  Ranges holes;
};

struct ChunkBytes {
  Buffer data;
  std::vector<uint32_t> checksums;
};

// What replication may ask of the store while it decides. Only durable versions show here.
class Catalog {
 public:
  virtual ~Catalog() = default;

  virtual Result<Versions> find(const wire::ChunkKey& key) = 0;
  // The parts of the committed or pending `version` that take space. The rest are holes.
  virtual Result<Ranges> data_ranges(const wire::ChunkKey& key,
                                     const wire::ChunkVersion& version) = 0;
  // Up to `limit` keys, in order, from `first` to `last` inclusive.
  virtual Result<std::vector<wire::ChunkKey>> list(const wire::ChunkKey& first,
                                                   const wire::ChunkKey& last, size_t limit) = 0;
  // No version ever staged here, even of a chunk since forgotten, has a higher sequence.
  virtual uint64_t highest_sequence() const = 0;
};

struct Usage {
  uint64_t capacity_bytes = 0;
  uint64_t used_bytes = 0;
};

enum class StageAs { pending, committed };

class ChunkStore : public Catalog {
 public:
  // Makes the new version durable, in place of any pending one (and with StageAs::committed, of
  // the committed one too). A chunk has one mutation under way at a time. On failure nothing has
  // changed: ENOSPC, which a mutation without data never gets from a merely full store; EBADMSG,
  // if a block that has to be merged is damaged; EINVAL, if the mutation contradicts itself; EIO.
  // The version may be any, even a lower one. A whole state that needs no more blocks than the
  // latest version has may use a reserve, which on a full host has room for the largest chunk.
  virtual void stage(Mutation mutation, StageAs stage_as, Callback<> done) = 0;

  // Makes the pending version, which must be `version`, the committed one. That shows at once and
  // is durable soon: a crash may undo it, leaving the version pending. Not during a stage() of
  // the same chunk.
  virtual Result<> commit(const wire::ChunkKey& key, const wire::ChunkVersion& version) = 0;

  // Reads from the committed or pending `version`, whatever happens to the chunk meanwhile. The
  // bytes stop at its length. Whole blocks come with their stored checksums, unverified: that is
  // the reader's job. A block wanted only in part is verified here, and may give EBADMSG.
  virtual void read(const wire::ChunkKey& key, const wire::ChunkVersion& version, uint32_t offset,
                    uint32_t length, Callback<ChunkBytes> done) = 0;

  // Every chunk that has a pending version.
  virtual Result<std::vector<wire::ChunkKey>> pending_keys() = 0;

  virtual Usage usage() const = 0;
  // The space that each chain takes, in order of id. One that takes none is left out.
  virtual std::vector<wire::ChainUsage> chain_usage() const = 0;

  // Why the store has stopped accepting changes, as after a failed sync, repeated failed writes or
  // damage to its index. Empty while it works.
  virtual std::string fault() const = 0;
};

}  // namespace spate::chunk
