// How calls and replies lie in a byte stream: a header, a body, then bulk data. The body is the
// message, followed in a reply by the length of each segment. Bulk data is not checksummed here,
// since file data carries its own checksums from end to end.
#pragma once

#include <cstdint>
#include <vector>

#include "io/rpc.h"

namespace spate::io {

enum class FrameKind : uint8_t {
  request = 1,
  reply = 2,
  failure = 3,
  receipt = 4,
  // The last frame by TCP, on a connection that goes on by RDMA. The next two come only there.
  handover = 5,
  // Goes before a request whose bulk the server is to move itself, and says where that lies.
  memory_offer = 6,
  // A reply whose segments are in the memory offered, and do not follow.
  placed_reply = 7,
};

inline constexpr size_t max_offer_bytes = 128 * kib;

struct FrameHeader {
  static constexpr uint32_t expected_magic = 0x54415053;  // "SPAT"
  static constexpr uint8_t current_version = 1;

  uint32_t magic = expected_magic;
  uint8_t version = current_version;
  FrameKind kind{};
  wire::Method method{};
  // Zero in a failure of the whole connection.
  uint64_t call_id = 0;
  uint32_t message_bytes = 0;
  uint32_t segment_count = 0;
  uint32_t payload_bytes = 0;
  uint32_t reply_room_bytes = 0;
  uint32_t body_checksum = 0;
  uint32_t header_checksum = 0;

  size_t body_bytes() const { return message_bytes + segment_count * sizeof(uint32_t); }
};
static_assert(sizeof(FrameHeader) == 40);

struct FrameBody {
  Buffer message;
  std::vector<uint32_t> segment_lengths;
};

// The pieces of a frame, in order. They share the bytes of what they were made from.
using Frame = std::vector<Buffer>;

// Each fails with EMSGSIZE past the limits in rpc.h.
Result<Frame> request_frame(uint64_t call_id, const Call& call);  // Its last piece is the payload.
Result<Frame> reply_frame(uint64_t call_id, const Reply& reply, FrameKind kind = FrameKind::reply);
Frame failure_frame(uint64_t call_id, const Error& error);
// Tells the server that a reply has been read, so that it may use the memory again.
Frame receipt_frame(uint64_t call_id);
Frame handover_frame();
Frame offer_frame(uint64_t call_id, const wire::MemoryOfferT& offer);

size_t total_size(const std::vector<Buffer>& buffers);

Result<> check_header(const FrameHeader& header, size_t message_limit_bytes);
Result<FrameBody> parse_body(const FrameHeader& header, const Buffer& body);
inline Error overlong_reply() {
  return {EPROTO, "malformed reply: it has more data than was asked for"};
}
// The error that the message of a failure frame tells of.
Error parse_failure(const Buffer& message);

}  // namespace spate::io
