#include "wire/codec.h"

#include <cstring>

#include "support/results.h"
#include "wire/meta.h"
#include "wire/meta_records_generated.h"
#include "wire/storage.h"

namespace spate::wire {
namespace {

using testing::fails_with;
using testing::must;

InodeT sample_inode() {
  InodeT inode;
  inode.id = InodeId{12};
  inode.length = 1234;
  inode.symlink_target = std::string("any\0bytes\xff", 10);
  return inode;
}

TEST(Records, ComeBackAsTheyWereStored) {
  EXPECT_EQ(must(decode_record<InodeT>(encode_record(sample_inode()), "inode")), sample_inode());
}

TEST(Records, AreRefusedIfAnyBitChangesOrTheEndIsMissing) {
  const std::string stored = encode_record(sample_inode());
  for (size_t bit = 0; bit < stored.size() * 8; ++bit) {
    std::string damaged = stored;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << bit % 8));
    EXPECT_TRUE(fails_with(decode_record<InodeT>(damaged, "inode 12"), EBADMSG, "inode 12"));
    EXPECT_TRUE(fails_with(decode_record<InodeT>(stored.substr(0, bit / 8), "inode"), EBADMSG));
  }
}

TEST(Records, OfANewerFormatAreRefusedByName) {
  std::string stored = encode_record(sample_inode());
  stored[4] = record_format + 1;
  const uint32_t checksum = crc32c(std::as_bytes(std::span(stored)).subspan(4));
  std::memcpy(stored.data(), &checksum, sizeof checksum);
  EXPECT_TRUE(fails_with(decode_record<InodeT>(stored, "inode 12"), EPROTONOSUPPORT,
                         "inode 12 is in format 2"));
}

TEST(Messages, ThatAreNoiseOrLackARequiredPartAreRefused) {
  EXPECT_TRUE(fails_with(decode<WriteRequestT>({}), EPROTO));
  EXPECT_TRUE(fails_with(decode<WriteRequestT>(Buffer::copy_of("not a table").span()), EPROTO));
  EXPECT_TRUE(fails_with(decode<WriteRequestT>(encode(EmptyT{}).span()), EPROTO));
}

TEST(Messages, WithAMisalignedVectorAreRefused) {
  for (const size_t padding : {0, 4}) {
    flatbuffers::FlatBufferBuilder builder;
    builder.Align(8);
    builder.Pad(padding);
    builder.PushElement<uint32_t>(0);
    builder.PushElement<uint32_t>(7);
    const flatbuffers::Offset<flatbuffers::Vector<uint64_t>> one_word(
        builder.PushElement<uint32_t>(1));
    builder.Finish(CreateOpenFiles(builder, one_word));
    const Result<OpenFilesT> decoded = decode<OpenFilesT>(take_message(builder).span());
    EXPECT_EQ(decoded.has_value(), padding == 0);
  }
}

TEST(Messages, ThatWouldUnpackToFarMoreThanTheirSizeAreRefused) {
  flatbuffers::FlatBufferBuilder builder;
  const auto failure =
      CreateReadFailure(builder, 0, EIO, builder.CreateString(std::string(1000, 'x')));
  builder.Finish(CreateReadReply(builder, 0, builder.CreateVector(std::vector(1000, failure))));
  EXPECT_TRUE(fails_with(decode<ReadReplyT>(take_message(builder).span()), EPROTO));
}

TEST(ChunkSalts, KeepTheirStoredValuesAndIgnoreTheChain) {
  EXPECT_EQ(raw(checksum_salt({InodeId{5}, ChainId{1}, ChunkIndex{3}})), 0x36db937ff805585c);
  EXPECT_EQ(raw(checksum_salt({InodeId{5}, ChainId{2}, ChunkIndex{3}})), 0x36db937ff805585c);
}

}  // namespace
}  // namespace spate::wire
