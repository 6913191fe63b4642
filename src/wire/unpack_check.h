// What FlatBuffers' verifier leaves unchecked before a message is unpacked: that the elements of
// its vectors are aligned, and that its parts are not shared. Unpacking copies a part for each
// reference to it, so a small message could otherwise take any amount of memory.
#pragma once

#include <flatbuffers/flatbuffers.h>

#include <cstddef>
#include <span>

namespace spate::wire {

// `bytes` must have passed the verifier as `type`, which may have no union, and no deprecated field
// since the verifier skips those.
bool is_safe_to_unpack(std::span<const std::byte> bytes, const flatbuffers::TypeTable& type);

}  // namespace spate::wire
