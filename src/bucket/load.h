// What a storage node does for a LoadRequest.
#pragma once

#include "bucket/allowance.h"
#include "bucket/link.h"

namespace spate::bucket {

// Blocks, and gives the bytes that it fetched. ESTALE if the file is no longer backed or has gone,
// EAGAIN if it is worth asking again, and EIO if the object cannot be had as it was.
Result<uint64_t> load_segment(client::Client& client, const wire::LoadRequestT& request,
                              Allowance& memory, const std::atomic<bool>& stop);

}  // namespace spate::bucket
