// What the writer and the reader of a manifest agree on. See docs/formats/manifest.md.
#pragma once

#include <array>

#include "wire/manifest_page.h"
#include "wire/meta.h"

namespace spate::wire {

// Only a manifest that has a backed file is in the second.
inline constexpr uint32_t first_manifest_format = 1;
inline constexpr uint32_t manifest_format = 2;
inline constexpr uint64_t max_manifest_entries = uint64_t{1} << 28;
// A page ends with the record that takes it past the first size.
inline constexpr size_t manifest_page_bytes = 128 * kib;
inline constexpr size_t max_manifest_page_bytes = 1 * mib;
inline constexpr size_t max_manifest_index_bytes = 64 * mib;

// The last bytes of a manifest.
struct ManifestFooter {
  SealId seal = SealId::none;
  InodeId top = InodeId::none;
  uint32_t index_bytes = 0;
  std::array<char, 4> magic{'S', 'P', 'M', 'F'};
  uint32_t format = first_manifest_format;
  // Of the index and the rest of the footer.
  uint32_t checksum = 0;
};
static_assert(sizeof(ManifestFooter) == 32);

enum class ManifestSection : uint8_t { entries, inodes };

// The values of the index's record for a page, whose key is that of the page's first record.
enum IndexValue : uint8_t { index_size, index_checksum, index_count, index_section };

// An entry's place in the order of all entries. The top's is zero.
enum class EntryPosition : uint64_t { top = 0 };

struct ManifestEntry {
  EntryPosition position{};
  std::string name;  // Empty for the top.
  InodeT inode;
};

// The record for the entry `name` of the directory whose own entry is at `directory`.
PageRecord to_entry_record(EntryPosition directory, std::string_view name, const InodeT& inode);
// EBADMSG if no such entry can be.
Result<ManifestEntry> from_entry_record(const PageRecord& record, EntryPosition position,
                                        SealId seal);

}  // namespace spate::wire
