// The limits of trees. They are checked against a snapshot of the usage, so that charges never
// conflict; requests that run at the same moment can together pass a limit.
#pragma once

#include <optional>

#include "meta/trees.h"

namespace spate::meta {

// EDQUOT if what the transaction has charged so far leaves a tree that it grew past a limit.
Result<> check_quotas(Trees& trees);

// The same after a move between two directories. A tree that covers both has gained nothing, even
// if it has only now counted what was moved.
Result<> check_quotas_of_move(Trees& trees, const Inode& from, const Inode& to);

// By how much the file may grow; nothing if no limit applies.
Result<std::optional<uint64_t>> room_bytes(Trees& trees, const Inode& file);

}  // namespace spate::meta
