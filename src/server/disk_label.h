// The stored form of a disk's label. Its format number speaks for the whole folder: a release that
// knows nothing of the journal would miss the changes in it, and so must refuse the disk.
#pragma once

#include <string>

#include "base/result.h"
#include "wire/chunk_records_generated.h"

namespace spate::server {

struct Label {
  wire::DiskLabelT fields;
  bool has_journal = false;
};

std::string encode_label(const Label& label);
// Fails as wire::decode_record() does.
Result<Label> decode_label(const std::string& stored, std::string_view name);

}  // namespace spate::server
