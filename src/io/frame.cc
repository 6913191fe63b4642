#include "io/frame.h"

#include <cstring>

#include "base/checksum.h"
#include "wire/common_generated.h"

namespace spate::io {
namespace {

uint32_t checksum_of(const FrameHeader& header) {
  return crc32c(std::as_bytes(std::span(&header, 1)).first(offsetof(FrameHeader, header_checksum)));
}

Result<> check_limit(size_t amount, size_t limit, std::string_view what) {
  if (amount <= limit) return {};
  return fail(EMSGSIZE, "oversized message: {} {}, where the limit is {}", amount, what, limit);
}

Result<> check_limits(size_t message_bytes, size_t message_limit_bytes, size_t segments,
                      size_t bulk_bytes) {
  SPATE_TRY(check_limit(message_bytes, message_limit_bytes, "bytes"));
  SPATE_TRY(check_limit(segments, max_segments, "segments"));
  return check_limit(bulk_bytes, max_bulk_bytes, "bytes of data");
}

// The header and the body, in one piece.
Buffer frame_front(FrameHeader header, const Buffer& message, const std::vector<Buffer>& segments) {
  header.message_bytes = message.size();
  header.segment_count = segments.size();
  Buffer front = Buffer::allocate(sizeof header + header.body_bytes());
  std::byte* next = std::ranges::copy(message.span(), front.data() + sizeof header).out;
  for (const Buffer& segment : segments) {
    const auto length = static_cast<uint32_t>(segment.size());
    std::memcpy(next, &length, sizeof length);
    next += sizeof length;
  }
  header.body_checksum = crc32c(front.span().subspan(sizeof header));
  header.header_checksum = checksum_of(header);
  std::memcpy(front.data(), &header, sizeof header);
  return front;
}

}  // namespace

size_t total_size(const std::vector<Buffer>& buffers) {
  size_t total = 0;
  for (const Buffer& buffer : buffers) total += buffer.size();
  return total;
}

Result<Frame> request_frame(uint64_t call_id, const Call& call) {
  const size_t room_bytes = total_size(call.landing);
  SPATE_TRY(check_limits(call.message.size(), max_message_bytes, call.landing.size(),
                         std::max(room_bytes, call.payload.size())));
  const FrameHeader header{.kind = FrameKind::request,
                           .method = call.method,
                           .call_id = call_id,
                           .payload_bytes = static_cast<uint32_t>(call.payload.size()),
                           .reply_room_bytes = static_cast<uint32_t>(room_bytes)};
  return Frame{frame_front(header, call.message, {}), call.payload};
}

Result<Frame> reply_frame(uint64_t call_id, const Reply& reply, FrameKind kind) {
  SPATE_TRY(check_limits(reply.message.size(), max_message_bytes, reply.segments.size(),
                         total_size(reply.segments)));
  Frame frame;
  frame.reserve(1 + reply.segments.size());
  frame.push_back(frame_front({.kind = kind, .call_id = call_id}, reply.message, reply.segments));
  if (kind == FrameKind::placed_reply) return frame;
  frame.insert(frame.end(), reply.segments.begin(), reply.segments.end());
  return frame;
}

Frame failure_frame(uint64_t call_id, const Error& error) {
  constexpr size_t max_text_bytes = 16 * kib;
  wire::FailureT failure;
  failure.code = error.code;
  failure.message = error.message.substr(0, max_text_bytes);
  return {frame_front({.kind = FrameKind::failure, .call_id = call_id}, wire::encode(failure), {})};
}

Frame receipt_frame(uint64_t call_id) {
  return {frame_front({.kind = FrameKind::receipt, .call_id = call_id}, {}, {})};
}

Frame handover_frame() { return {frame_front({.kind = FrameKind::handover}, {}, {})}; }

Frame offer_frame(uint64_t call_id, const wire::MemoryOfferT& offer) {
  return {
      frame_front({.kind = FrameKind::memory_offer, .call_id = call_id}, wire::encode(offer), {})};
}

Result<> check_header(const FrameHeader& header, size_t message_limit_bytes) {
  if (header.magic != FrameHeader::expected_magic) {
    return fail(EPROTO, "malformed message: it is not in the SpateFS protocol");
  }
  if (header.version != FrameHeader::current_version) {
    return fail(EPROTONOSUPPORT, "a message is in protocol version {}, but its receiver speaks {}",
                header.version, FrameHeader::current_version);
  }
  if (header.header_checksum != checksum_of(header)) {
    return fail(EBADMSG, "malformed message: its header fails its checksum");
  }
  return check_limits(header.message_bytes, message_limit_bytes, header.segment_count,
                      std::max(header.payload_bytes, header.reply_room_bytes));
}

Result<FrameBody> parse_body(const FrameHeader& header, const Buffer& body) {
  if (header.body_checksum != crc32c(body.span())) {
    return fail(EBADMSG, "malformed message: its body fails its checksum");
  }
  FrameBody parsed{.message = body.slice(0, header.message_bytes),
                   .segment_lengths = std::vector<uint32_t>(header.segment_count)};
  std::ranges::copy(body.span().subspan(header.message_bytes),
                    std::as_writable_bytes(std::span(parsed.segment_lengths)).begin());
  return parsed;
}

Error parse_failure(const Buffer& message) {
  constexpr int max_errno = 511;  // The kernel refuses a larger one from a mount.
  Result<wire::FailureT> failure = wire::decode<wire::FailureT>(message.span());
  if (!failure) return failure.error();
  const bool valid = failure->code > 0 && failure->code <= max_errno;
  return {valid ? failure->code : EPROTO, std::move(failure->message)};
}

}  // namespace spate::io
