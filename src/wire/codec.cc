#include "wire/codec.h"

#include <bit>
#include <cstring>

#include "base/checksum.h"

namespace spate::wire {
namespace {

static_assert(std::endian::native == std::endian::little, "formats are written as they lie");

struct Envelope {
  uint32_t checksum;  // Of everything after this field, in every format.
  uint32_t format;
};

uint32_t checksum_of(std::string_view stored) {
  return crc32c(std::as_bytes(std::span(stored)).subspan(sizeof(Envelope::checksum)));
}

}  // namespace

Buffer take_message(flatbuffers::FlatBufferBuilder& builder) {
  auto owner = std::make_shared<flatbuffers::DetachedBuffer>(builder.Release());
  const std::span bytes(reinterpret_cast<std::byte*>(owner->data()), owner->size());
  return {std::move(owner), bytes};
}

std::string seal_record(const Buffer& body, uint32_t format) {
  std::string stored(sizeof(Envelope), '\0');
  stored += body.view();
  Envelope envelope{.format = format};
  std::memcpy(stored.data(), &envelope, sizeof envelope);
  envelope.checksum = checksum_of(stored);
  std::memcpy(stored.data(), &envelope, sizeof envelope);
  return stored;
}

Result<Buffer> unseal_record(std::string_view stored, std::string_view name,
                             uint32_t newest_format) {
  Envelope envelope{};
  if (stored.size() < sizeof envelope) return fail(EBADMSG, "{} is cut short", name);
  std::memcpy(&envelope, stored.data(), sizeof envelope);
  if (envelope.checksum != checksum_of(stored)) return fail(EBADMSG, "{} fails its checksum", name);
  if (envelope.format > newest_format) {
    return fail(EPROTONOSUPPORT, "{} is in format {}, but this spate reads up to {}; upgrade it",
                name, envelope.format, newest_format);
  }
  return Buffer::copy_of(stored.substr(sizeof envelope));
}

}  // namespace spate::wire
