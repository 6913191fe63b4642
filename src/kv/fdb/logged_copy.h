// Copies a store of FoundationDB, which keeps no snapshot for longer than 5 s.
//
// While a copy is under way, every commit also logs its writes, under its version. The copy reads
// the pairs a page at a time, and before it gives out a page it gives the logged writes up to that
// page's version, for the keys that it has already passed. So what it has given out is always the
// start of the store as it was at one version. A store has one copy at a time: a new one fails the
// one before.
#pragma once

#include "kv/engine.h"
#include "kv/fdb/subspace.h"

namespace spate::kv::fdb {

// Within the subspace of a whole store, the prefix of the pairs that it holds.
inline constexpr std::string_view pairs_prefix = "d";

// For every commit of pairs. `whole` is the subspace of the whole store.
Result<> log_for_copy(const Subspace& whole, NativeTransaction& transaction, const WriteSet& writes,
                      size_t size_bytes);

Result<std::unique_ptr<Copy>> begin_logged_copy(Subspace& whole);

}  // namespace spate::kv::fdb
