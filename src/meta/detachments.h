// Detached directories: out of the namespace, and waiting for the Remover. Their parent is none.
#pragma once

#include "meta/inodes.h"

namespace spate::meta {

inline std::unexpected<Error> refuse_detached() {
  return fail(ESTALE, "the directory is being removed");
}

// ESTALE if the directory is detached or lies in one that is. One read while none is.
Result<> check_attached(Inodes& inodes, const Inode& directory);

Result<uint64_t> count_detachments(kv::Store& store);

}  // namespace spate::meta
