// Chooses the chains of a new file.
#pragma once

#include "cluster/routing.h"
#include "wire/meta.h"

namespace spate::meta {

// A layout after a directory's `pattern`, whose table must have chains in `routing`. It has no full
// chain, even if it must be narrower for that; but if no chain with room is found, it is as if all
// had room, so that empty files can still be made.
wire::Layout new_layout(const wire::Layout& pattern, InodeId file, const cluster::Routing& routing);

}  // namespace spate::meta
