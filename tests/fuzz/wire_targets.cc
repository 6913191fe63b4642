// Frames, manifests, and each table of the schemas as a message and as a stored record.
#include <cstring>

#include "base/checksum.h"
#include "fuzz/examples.h"
#include "fuzz/targets.h"
#include "io/frame.h"
#include "support/manifests.h"
#include "tables_generated.h"
#include "wire/codec.h"

namespace spate::fuzz {
namespace {

// The input is a header and what follows it.
bool run_frame(std::string_view input) {
  io::FrameHeader header;
  if (input.size() < sizeof header) return false;
  std::memcpy(&header, input.data(), sizeof header);
  const Buffer body = Buffer::copy_of(input.substr(sizeof header, header.body_bytes()));
  header.body_checksum = crc32c(body.span());
  header.header_checksum = crc32c(
      std::as_bytes(std::span(&header, 1)).first(offsetof(io::FrameHeader, header_checksum)));

  if (!io::check_header(header, io::max_message_bytes)) return false;
  SPATE_CHECK(header.segment_count <= io::max_segments);
  SPATE_CHECK(header.payload_bytes <= io::max_bulk_bytes);
  if (body.size() < header.body_bytes()) return false;  // A receiver would wait for the rest.
  const Result<io::FrameBody> parsed = io::parse_body(header, body);
  SPATE_CHECK(parsed.has_value());
  SPATE_CHECK(parsed->message.view() == body.view().substr(0, header.message_bytes));
  SPATE_CHECK(parsed->segment_lengths.size() == header.segment_count);
  if (header.kind == io::FrameKind::failure) {
    SPATE_CHECK(io::parse_failure(parsed->message).code > 0);
  }
  return true;
}

std::vector<std::string> frame_seeds() {
  const Buffer bytes = Buffer::copy_of("some bytes");
  const auto front = [](const io::Frame& frame) { return std::string(frame.front().view()); };
  return {front(*io::request_frame(
              1, {.method = wire::Method::write, .message = bytes, .payload = bytes})),
          front(*io::reply_frame(2, {.message = bytes, .segments = {bytes, bytes}})),
          front(io::failure_frame(3, {EIO, "a failure"}))};
}

// What is accepted must encode, and come back the same.
template <class T>
bool round_trip(const Buffer& bytes) {
  const Result<T> first = wire::decode<T>(bytes.span());
  if (!first) return false;
  const Buffer encoded = wire::encode(*first);
  const Result<T> second = wire::decode<T>(encoded.span());
  SPATE_CHECK(second.has_value());
  SPATE_CHECK(wire::encode(*second).view() == encoded.view());
  return true;
}

struct Table {
  std::string_view schema;
  std::string_view name;
  bool (*round_trip)(const Buffer& bytes);
};

#define SPATE_TABLE(schema, name) {#schema, #name, round_trip<wire::name##T>},
constexpr Table tables[] = {SPATE_EACH_TABLE(SPATE_TABLE)};
static_assert(std::size(tables) <= 256, "an input's first byte chooses the table");

const Table& table_of(std::string_view input) {
  return tables[static_cast<uint8_t>(input.front()) % std::size(tables)];
}

bool run_message(std::string_view input) {
  return !input.empty() && table_of(input).round_trip(Buffer::copy_of(input.substr(1)));
}

std::vector<std::string> message_seeds() {
  std::vector<std::string> seeds;
  for (const Table& table : tables) {
    seeds.push_back(static_cast<char>(seeds.size()) + example_of(table.schema, table.name));
  }
  return seeds;
}

bool run_record(std::string_view input) {
  if (input.empty()) return false;
  std::string stored(input.substr(1));
  if (uint32_t checksum = 0; stored.size() >= sizeof checksum) {
    checksum = crc32c(std::as_bytes(std::span(stored)).subspan(sizeof checksum));
    std::memcpy(stored.data(), &checksum, sizeof checksum);
  }
  const Result<Buffer> body = wire::unseal_record(stored, "the record");
  return body && table_of(input).round_trip(*body);
}

std::vector<std::string> record_seeds() {
  std::vector<std::string> seeds = message_seeds();
  for (std::string& seed : seeds) {
    seed = seed.front() + wire::seal_record(Buffer::copy_of(seed.substr(1)));
  }
  return seeds;
}

}  // namespace

Target frame_target() { return {"frame", run_frame, frame_seeds}; }
Target message_target() { return {"message", run_message, message_seeds}; }
Target record_target() { return {"record", run_record, record_seeds}; }
Target manifest_target() {
  return {"manifest", testing::exercise_manifest,
          [] { return std::vector{testing::sample_manifest()}; }};
}

}  // namespace spate::fuzz
