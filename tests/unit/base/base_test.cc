#include <cstring>

#include "base/buffer.h"
#include "base/checksum.h"
#include "base/random.h"
#include "base/text.h"
#include "base/units.h"
#include "support/results.h"

namespace spate {
namespace {

using testing::fails_with;
using testing::must;

std::span<const std::byte> bytes_of(std::string_view text) {
  return std::as_bytes(std::span(text));
}

TEST(Sizes, AreReadAsPeopleTypeThem) {
  for (const char* text : {"4096", "4k", "4K", "4KiB", "4kb", "4Ki", " 4 kib ", "4096B", "4.0k"}) {
    EXPECT_EQ(must(parse_size(text)), 4096) << text;
  }
  EXPECT_EQ(must(parse_size("1.5G")), 1536 * mib);
  EXPECT_EQ(must(parse_size(".5T")), 512 * gib);
  EXPECT_EQ(must(parse_size("18446744073709551615")), UINT64_MAX);
}

TEST(Sizes, ThatMakeNoSenseAreRefusedByName) {
  for (const char* text : {"", "k", "-1", "1,5G", "1.2.3", "4x", "4 k b", "1e3", "1.5", "0x10"}) {
    EXPECT_TRUE(fails_with(parse_size(text), EINVAL, text)) << text;
  }
  for (const char* text : {"16E", "18446744073709551616", "999999999999999999999999E"}) {
    EXPECT_TRUE(fails_with(parse_size(text), ERANGE, text)) << text;
  }
}

TEST(Sizes, ArePrintedInTheNearestUnit) {
  EXPECT_EQ(format_size(1023), "1023 B");
  EXPECT_EQ(format_size(mib - 1), "1.0 MiB");
  EXPECT_EQ(format_size(UINT64_MAX), "16.0 EiB");
}

TEST(Text, LosesItsControlCharactersWhenPrinted) {
  EXPECT_EQ(printable("a\nb\x1b[0m é"), "a\\x0ab\\x1b[0m é");
}

TEST(Checksums, MatchTheCheckValueOfCrc32c) {
  EXPECT_EQ(crc32c(bytes_of("123456789")), 0xe3069283);
  EXPECT_EQ(crc32c(bytes_of("6789"), crc32c(bytes_of("12345"))), 0xe3069283);
}

TEST(Checksums, OfBlocksKeepTheirStoredValues) {
  EXPECT_EQ(Random(0).next(), 0xe220a8397b1dcdaf);
  EXPECT_EQ(block_checksum(ChecksumSalt{7}, 8192 + 10, bytes_of("spate")), 0xa18d3ce6);
}

TEST(Checksums, OfAPieceEqualThoseOfItsBlocksPaddedWithZeros) {
  const std::string piece(5000, 'p');
  const std::string padded = std::string(4000, '\0') + piece + std::string(3288, '\0');
  EXPECT_EQ(block_checksums(ChecksumSalt{1}, 4000, bytes_of(piece)),
            block_checksums(ChecksumSalt{1}, 0, bytes_of(padded)));
}

TEST(Checksums, FailForRightBytesInTheWrongPlace) {
  const std::string block(block_bytes, '\0');
  const auto checksums = block_checksums(ChecksumSalt{1000}, 0, bytes_of(block));
  EXPECT_TRUE(checksums_match(ChecksumSalt{1000}, 0, bytes_of(block), checksums));
  EXPECT_FALSE(checksums_match(ChecksumSalt{2000}, 0, bytes_of(block), checksums));
  EXPECT_FALSE(checksums_match(ChecksumSalt{1000}, block_bytes, bytes_of(block), checksums));
  EXPECT_FALSE(checksums_match(ChecksumSalt{1000}, 0, bytes_of(block), {}));
}

TEST(PooledBuffers, AreAlignedAndNeverOverlap) {
  Random random(3);
  std::vector<Buffer> held(200);
  for (int step = 0; step < 3000; ++step) {
    const size_t slot = random.below(held.size());
    const auto mark = static_cast<char>(slot);
    ASSERT_EQ(held[slot].view().find_first_not_of(mark), std::string_view::npos);
    held[slot] = Buffer::allocate_pages(
        1 + random.below(size_t{1} << random.below(step % 50 == 0 ? 23 : 17)));
    ASSERT_EQ(reinterpret_cast<uintptr_t>(held[slot].data()) % Buffer::page_bytes, 0);
    std::memset(held[slot].data(), mark, held[slot].size());
  }
}

TEST(PooledBuffers, AreReusedOnlyAfterTheirLastSliceGoes) {
  Buffer slice = Buffer::allocate_pages(512 * kib).slice(0, 1);
  const std::byte* memory = slice.data();
  EXPECT_NE(Buffer::allocate_pages(512 * kib).data(), memory);
  slice = {};
  EXPECT_EQ(Buffer::allocate_pages(512 * kib).data(), memory);
}

}  // namespace
}  // namespace spate
