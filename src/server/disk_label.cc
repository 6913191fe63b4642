#include "server/disk_label.h"

#include <cstring>

#include "base/checksum.h"
#include "wire/codec.h"

namespace spate::server {
namespace {

constexpr uint32_t journaled_format = 2;

// A record's envelope is a checksum of all that follows it, and then the format.
std::string in_format(uint32_t format, std::string stored) {
  if (stored.size() < 2 * sizeof format) return stored;
  std::memcpy(stored.data() + sizeof format, &format, sizeof format);
  const uint32_t checksum = crc32c(std::as_bytes(std::span(stored)).subspan(sizeof format));
  std::memcpy(stored.data(), &checksum, sizeof checksum);
  return stored;
}

}  // namespace

std::string encode_label(const Label& label) {
  const std::string stored = wire::encode_record(label.fields);
  return label.has_journal ? in_format(journaled_format, stored) : stored;
}

Result<Label> decode_label(const std::string& stored, std::string_view name) {
  const bool has_journal = stored == in_format(journaled_format, stored);
  return Label{SPATE_TRY(wire::decode_record<wire::DiskLabelT>(
                   has_journal ? in_format(wire::record_format, stored) : stored, name)),
               has_journal};
}

}  // namespace spate::server
