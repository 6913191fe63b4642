#include "server/disk_label.h"

#include "wire/codec.h"

namespace spate::server {
namespace {

constexpr uint32_t journaled_format = 2;

}  // namespace

std::string encode_label(const Label& label) {
  return wire::seal_record(wire::encode(label.fields),
                           label.has_journal ? journaled_format : wire::record_format);
}

Result<Label> decode_label(const std::string& stored, std::string_view name) {
  auto fields = SPATE_TRY(wire::decode_record<wire::DiskLabelT>(stored, name, journaled_format));
  const bool has_journal = !wire::unseal_record(stored, name);  // Its format is past the first.
  return Label{fields, has_journal};
}

}  // namespace spate::server
