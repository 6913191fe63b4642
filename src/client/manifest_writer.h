// Writes the manifest of a tree that is being sealed.
#pragma once

#include <functional>

#include "client/client.h"

namespace spate::client {

// Lists the tree, which must be frozen, from the meta servers as `caller`; writes `manifest`, which
// must be empty; and flushes it. `progress` hears how many entries there are so far. It takes 16
// bytes of memory an entry, and gives EFBIG past wire::max_manifest_entries.
Result<> write_manifest(Client& client, const wire::CallerT& caller, const wire::InodeT& top,
                        SealId seal, File& manifest,
                        const std::function<void(uint64_t entries)>& progress);

}  // namespace spate::client
