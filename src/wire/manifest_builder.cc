#include "wire/manifest_builder.h"

#include <algorithm>
#include <cerrno>
#include <cstddef>

#include "base/checksum.h"

namespace spate::wire {

ManifestBuilder::ManifestBuilder(SealId seal, const InodeT& top, Append append)
    : append_(std::move(append)), footer_{.seal = seal, .top = top.id} {
  add_record(to_entry_record(EntryPosition::top, "", top));
  positions_.emplace_back(top.id, EntryPosition::top);
}

Result<EntryPosition> ManifestBuilder::add(EntryPosition directory, std::string_view name,
                                           const InodeT& inode) {
  if (entries() == max_manifest_entries) {
    return fail(EFBIG, "a sealed tree may have {} entries at most", max_manifest_entries);
  }
  std::pair key(directory, std::string(name));
  if (key <= last_key_) return fail(EINVAL, "the entry {} is out of order", name);
  last_key_ = std::move(key);
  SPATE_TRY(end_page_if_full());
  if (inode.backed) footer_.format = manifest_format;
  add_record(to_entry_record(directory, name, inode));
  return positions_.emplace_back(inode.id, EntryPosition{entries()}).second;
}

void ManifestBuilder::add_record(const PageRecord& record) {
  if (page_.count() == 0) page_summary_ = {.number = record.number, .name = record.name};
  page_.add(record);
}

Result<> ManifestBuilder::end_page_if_full() {
  return page_.size_bytes() < manifest_page_bytes ? Result<>() : end_page();
}

Result<> ManifestBuilder::end_page() {
  page_summary_.values[index_count] = page_.count();
  const std::string page = page_.finish();
  page_summary_.values[index_size] = page.size();
  page_summary_.values[index_checksum] = crc32c(std::as_bytes(std::span(page)));
  page_summary_.values[index_section] = raw(section_);
  index_.add(page_summary_);
  return append_(page);
}

Result<> ManifestBuilder::finish() {
  SPATE_TRY(end_page());

  section_ = ManifestSection::inodes;
  std::ranges::sort(positions_);
  PageRecord record;
  for (const auto& [inode, position] : positions_) {
    if (record.number == raw(inode)) continue;  // Any one of its names will do.
    record.number = raw(inode);
    record.values[0] = raw(position);
    SPATE_TRY(end_page_if_full());
    add_record(record);
  }
  SPATE_TRY(end_page());

  const std::string index = index_.finish();
  if (index.size() > max_manifest_index_bytes) {
    return fail(EFBIG, "the tree's names and symlinks are too long for one manifest");
  }
  footer_.index_bytes = static_cast<uint32_t>(index.size());
  footer_.checksum =
      crc32c(std::as_bytes(std::span(&footer_, 1)).first(offsetof(ManifestFooter, checksum)),
             crc32c(std::as_bytes(std::span(index))));
  SPATE_TRY(append_(index));
  return append_({reinterpret_cast<const char*>(&footer_), sizeof footer_});
}

}  // namespace spate::wire
