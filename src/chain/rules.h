// What a replica does with each change and each read, given what it holds. Pure decisions.
#pragma once

#include <optional>
#include <variant>

#include "chain/place.h"
#include "chunk/chunk_store.h"

namespace spate::chain {

// How many clients' last writes a chunk remembers, to recognise a retry.
inline constexpr size_t remembered_writers = 32;

// From a client, at the head.
struct Write {
  wire::WriteRequestT request;
  Buffer data;
};

// From the predecessor.
struct Update {
  wire::UpdateRequestT request;
  Buffer data;
};

// One step of a cut, at the head: shortens a chunk of an older epoch to `length`, or for the key at
// ChunkIndex::fence, raises the fence.
struct Trim {
  ChainVersion chain_version{};
  Epoch epoch{};
  int64_t expires_s = 0;
  uint32_t length = 0;
};

// Makes no new version: only sees a pending one through to the tail.
struct Settle {};

using Change = std::variant<Write, Update, Trim, Settle>;

// What one disk knows at one moment.
struct View {
  DiskId disk;
  const cluster::Routing& routing;
  chunk::Catalog& catalog;
  WallTime now;
};

// The new version that `change` makes of the chunk, or none if it is already there. A head numbers
// the version `sequence`, which must be above every one that it has used or seen.
Result<std::optional<Update>> decide_change(const View& view, const wire::ChunkKey& key,
                                            Change change, uint64_t sequence);

struct ReadFrom {
  wire::ChunkVersion version;
};
struct ReadNothing {};  // A true hole.
struct AskTail {
  wire::ChainMember tail;
};
using ReadPlan = std::variant<ReadFrom, ReadNothing, AskTail>;

// After AskTail, call it again with the version that the tail named. Fails with EAGAIN if this
// replica does not hold that one, so that the client turns to another.
Result<ReadPlan> decide_read(const View& view, const wire::ReadItem& item,
                             const wire::GrantT& grant,
                             const std::optional<wire::ChunkVersion>& tail_committed);

// The tail's answer to that question.
Result<wire::VersionReplyT> decide_version(const View& view, const wire::VersionRequestT& request);

}  // namespace spate::chain
