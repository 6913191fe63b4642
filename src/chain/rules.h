// What a replica does with each change and each read, given what it holds. Pure decisions.
#pragma once

#include <optional>
#include <variant>

#include "chain/place.h"
#include "chunk/chunk_store.h"

namespace spate::chain {

// How many clients' last writes a chunk remembers, to recognise a retry.
inline constexpr size_t remembered_writers = 32;

// From a client, at the head: bytes, or a punch.
struct Write {
  wire::WriteRequestT request;
  Buffer data;
  // The head knows that it was applied, though the chunk may have forgotten its writer.
  bool is_repeat = false;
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

// Makes no new version: sends the latest whole to a syncing successor, which has `theirs`.
struct Resync {
  ChainVersion chain_version{};
  wire::ChunkVersion theirs;
};

// For this disk alone: stores a version's bytes again, mended. EAGAIN if it is not the latest.
struct Restore {
  wire::ChunkVersion version;
  chunk::ChunkBytes bytes;
};

// For this disk alone: forgets a chunk of a chain that has moved away.
struct Drop {};

using Change = std::variant<Write, Update, Trim, Settle, Resync, Restore, Drop>;

// What one disk knows at one moment.
struct View {
  DiskId disk;
  const cluster::Routing& routing;
  chunk::Catalog& catalog;
  WallTime now;
  bool has_lease;
};

// The header that stands for a chunk that does not exist, until the store forgets it.
wire::ChunkHeaderT absent_header();

// The parts of a version that take no space. They go with its whole state.
Result<chunk::Ranges> holes_of(chunk::Catalog& catalog, const wire::ChunkKey& key,
                               const wire::ChunkHeaderT& header);

// Be done: see any pending version through to the end of the chain, and answer.
struct Finish {};
// Store a new version, and pass it on.
struct Apply {
  Update update;
  // The write that the chunk forgets, to make room for a new writer.
  std::optional<wire::RequestId> displaced;
};
// Send the latest version whole, in place of the successor's.
struct Replace {
  wire::ChunkVersion theirs;
};
// Store something, and tell nobody. Without a mutation there is nothing to do at all.
struct Keep {
  std::optional<chunk::Mutation> mutation;
  chunk::StageAs stage_as = chunk::StageAs::committed;
};
using ChangePlan = std::variant<Finish, Apply, Replace, Keep>;

// A head numbers a new version `sequence`, which must be above every one that it has used or seen.
Result<ChangePlan> decide_change(const View& view, const wire::ChunkKey& key, Change change,
                                 uint64_t sequence);

// Whether a write, a trim or an update that has gone through may be acknowledged from here. It
// began under version `began` of the chain.
Result<> check_acknowledgement(const View& view, ChainId chain, ChainVersion began);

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

// Looks at no more than `limit` chunks, which must be at least one.
Result<wire::MapReplyT> decide_map(const View& view, const wire::MapRequestT& request,
                                   size_t limit);

// Up to `limit` chunks of the chain of `from`, starting at it. `changing` lists those from there on
// that have a change under way, which may not be in the catalog yet.
Result<wire::InventoryReplyT> inventory_page(chunk::Catalog& catalog, const wire::ChunkKey& from,
                                             const std::vector<wire::ChunkKey>& changing,
                                             size_t limit);

}  // namespace spate::chain
