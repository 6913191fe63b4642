// Copies a range from one open file to another, leaving holes for what is all zeros.
#pragma once

#include "client/buffered_file.h"

namespace spate::fuse {

// Returns the count copied. That falls short at the source's end, at an error after some progress,
// or after a bounded amount of work; and always fits in 32 bits. The ranges must not overlap.
Result<uint64_t> copy_range(client::BufferedFile& from, uint64_t from_offset,
                            client::BufferedFile& to, uint64_t to_offset, uint64_t size);

}  // namespace spate::fuse
