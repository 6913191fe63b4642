// CRC32C, and the per-block checksums that go with file data from the writer to the reader.
//
// A chunk is cut into blocks of 4 KiB. A range has one checksum for each block that it touches:
// that of the block holding the range's bytes and zeros elsewhere. Each is seeded by the chunk's
// identity and the block's position, so right bytes in the wrong place fail too.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace spate {

inline constexpr uint32_t block_bytes = 4096;

// Standard CRC32C. Pass an earlier result as `crc` to continue it.
uint32_t crc32c(std::span<const std::byte> bytes, uint32_t crc = 0);

// Stands for one chunk's identity in its checksums.
enum class ChecksumSalt : uint64_t {};

// How many blocks the range touches.
constexpr size_t blocks_touched(uint64_t offset, uint64_t length) {
  return length == 0 ? 0 : (offset + length - 1) / block_bytes - offset / block_bytes + 1;
}

// The checksum of `bytes` at `offset` in the chunk. They must lie within one block.
uint32_t block_checksum(ChecksumSalt salt, uint32_t offset, std::span<const std::byte> bytes);

std::vector<uint32_t> block_checksums(ChecksumSalt salt, uint32_t offset,
                                      std::span<const std::byte> bytes);

// Whether `checksums` are exactly those of `bytes` at `offset`.
bool checksums_match(ChecksumSalt salt, uint32_t offset, std::span<const std::byte> bytes,
                     std::span<const uint32_t> checksums);

}  // namespace spate
