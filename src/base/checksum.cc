#include "base/checksum.h"

#include <isa-l/crc.h>

#include <algorithm>
#include <array>

#include "base/check.h"
#include "base/random.h"
#include "base/units.h"

namespace spate {

uint32_t crc32c(std::span<const std::byte> bytes, uint32_t crc) {
  // ISA-L takes an int length, and leaves the inversions to its caller.
  crc = ~crc;
  while (!bytes.empty()) {
    const size_t length = std::min<size_t>(bytes.size(), gib);
    auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
    crc = crc32_iscsi(data, static_cast<int>(length), crc);
    bytes = bytes.subspan(length);
  }
  return ~crc;
}

uint32_t block_checksum(ChecksumSalt salt, uint32_t offset, std::span<const std::byte> bytes) {
  static constexpr std::array<std::byte, block_bytes> zeros{};
  const size_t lead = offset % block_bytes;
  SPATE_CHECK(lead + bytes.size() <= block_bytes);
  auto crc = static_cast<uint32_t>(mix64(raw(salt) + offset / block_bytes));
  crc = crc32c(std::span(zeros).first(lead), crc);
  crc = crc32c(bytes, crc);
  return crc32c(std::span(zeros).subspan(lead + bytes.size()), crc);
}

std::vector<uint32_t> block_checksums(ChecksumSalt salt, uint32_t offset,
                                      std::span<const std::byte> bytes) {
  std::vector<uint32_t> checksums(blocks_touched(offset, bytes.size()));
  for (uint32_t& checksum : checksums) {
    const size_t length = std::min<size_t>(bytes.size(), block_bytes - offset % block_bytes);
    const std::span<const std::byte> block = bytes.first(length);
    bytes = bytes.subspan(length);
    // ISA-L reads a block at three places at once, which the processor does not foresee. Asking for
    // the next one meanwhile doubles the speed on bytes that are in no cache. It stays inline,
    // since GCC drops a call that only prefetches.
    constexpr size_t cache_line_bytes = 64;
    for (size_t at = 0; at < std::min<size_t>(bytes.size(), block_bytes); at += cache_line_bytes) {
      __builtin_prefetch(&bytes[at]);
    }
    checksum = block_checksum(salt, offset, block);
    offset += length;
  }
  return checksums;
}

bool checksums_match(ChecksumSalt salt, uint32_t offset, std::span<const std::byte> bytes,
                     std::span<const uint32_t> checksums) {
  return std::ranges::equal(block_checksums(salt, offset, bytes), checksums);
}

}  // namespace spate
