#include "wire/manifest.h"

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstring>

#include "base/checksum.h"

namespace spate::wire {
namespace {

// One read of the end brings the index of some millions of entries.
constexpr size_t usual_tail_bytes = 16 * kib;

Result<ManifestFooter> parse_footer(const Buffer& tail, SealId seal, uint64_t length) {
  ManifestFooter footer;
  std::memcpy(&footer, tail.span().last(sizeof footer).data(), sizeof footer);
  if (footer.magic != ManifestFooter().magic) return fail(EBADMSG, "it is not a manifest");
  if (footer.format > manifest_format) {
    return fail(EPROTONOSUPPORT, "it has format {}, and this release reads only up to {}",
                footer.format, manifest_format);
  }
  if (footer.seal != seal) return fail(EBADMSG, "it belongs to seal {}", raw(footer.seal));
  if (footer.index_bytes > std::min(length - sizeof footer, max_manifest_index_bytes)) {
    return fail(EBADMSG, "its index cannot have {} bytes", footer.index_bytes);
  }
  return footer;
}

Result<> parse_pages(std::string_view bytes, uint64_t pages_bytes, ManifestIndex& index) {
  const auto malformed = [] { return fail(EBADMSG, "its index is malformed"); };
  PageCursor cursor = SPATE_TRY(PageCursor::open(bytes));
  // Only a section's last page is short.
  if (cursor.count() > pages_bytes / manifest_page_bytes + 2) return malformed();
  uint64_t offset = 0;
  uint64_t records = 0;
  while (SPATE_TRY(cursor.next())) {
    const PageRecord& record = cursor.record();
    if (record.values[index_size] > max_manifest_page_bytes) return malformed();
    if (record.values[index_section] == raw(ManifestSection::entries)) {
      if (index.entry_pages++ != index.pages.size()) return malformed();
    }
    index.pages.push_back({.offset = offset,
                           .size = static_cast<uint32_t>(record.values[index_size]),
                           .checksum = static_cast<uint32_t>(record.values[index_checksum]),
                           .records_before = records,
                           .number = record.number,
                           .name = record.name});
    offset += index.pages.back().size;
    records += static_cast<uint32_t>(record.values[index_count]);
  }
  if (offset != pages_bytes || index.entry_pages == 0 || index.entry_pages == index.pages.size()) {
    return malformed();
  }
  return {};
}

// The last page of [first, end) that does not begin past what is sought, or else the first. Unlike
// the standard searches, it asks nothing of the order, which a damaged index may lack.
template <class BeginsPast>
size_t last_page_before(size_t first, size_t end, BeginsPast begins_past) {
  while (end - first > 1) {
    const size_t middle = first + (end - first) / 2;
    (begins_past(middle) ? end : first) = middle;
  }
  return first;
}

}  // namespace

bool ManifestIndex::Page::matches(const Buffer& bytes) const {
  return crc32c(bytes.span()) == checksum;
}

Result<ManifestIndex> ManifestIndex::read(SealId seal, uint64_t length, const ReadManifest& read) {
  if (length < sizeof(ManifestFooter)) return fail(EBADMSG, "it has only {} bytes", length);
  const auto read_tail = [&](size_t size) { return read(length - size, size); };
  Buffer tail = SPATE_TRY(read_tail(std::min(length, usual_tail_bytes)));
  ManifestIndex index{.footer = SPATE_TRY(parse_footer(tail, seal, length))};

  const size_t tail_bytes = index.footer.index_bytes + sizeof(ManifestFooter);
  if (tail_bytes > tail.size()) tail = SPATE_TRY(read_tail(tail_bytes));
  tail = tail.slice(tail.size() - tail_bytes, tail_bytes);
  const size_t covered_bytes = index.footer.index_bytes + offsetof(ManifestFooter, checksum);
  if (crc32c(tail.span().first(covered_bytes)) != index.footer.checksum) {
    return fail(EBADMSG, "its index fails its checksum");
  }
  SPATE_TRY(
      parse_pages(tail.view().substr(0, index.footer.index_bytes), length - tail_bytes, index));
  return index;
}

struct Manifest::Reading {
  size_t page;
  Buffer bytes;
  PageCursor cursor;
};

Result<Manifest::Reading> Manifest::open(size_t page) const {
  Buffer bytes = SPATE_TRY(load_page_(page));
  PageCursor cursor = SPATE_TRY(PageCursor::open(bytes.view()));
  return Reading{page, std::move(bytes), std::move(cursor)};
}

size_t Manifest::page_for(ManifestSection section, uint64_t number, std::string_view name) const {
  const auto begins_past = [&](size_t page) {
    const ManifestIndex::Page& summary = index_.pages[page];
    return summary.number != number ? summary.number > number : summary.name > name;
  };
  return section == ManifestSection::entries
             ? last_page_before(0, index_.entry_pages, begins_past)
             : last_page_before(index_.entry_pages, index_.pages.size(), begins_past);
}

Result<ManifestEntry> Manifest::current_entry(const Reading& reading) const {
  const EntryPosition position{index_.pages[reading.page].records_before + reading.cursor.index()};
  return from_entry_record(reading.cursor.record(), position, index_.footer.seal);
}

Result<ManifestEntry> Manifest::entry_at(uint64_t position) const {
  const size_t page = last_page_before(0, index_.entry_pages, [&](size_t candidate) {
    return index_.pages[candidate].records_before > position;
  });
  Reading reading = SPATE_TRY(open(page));
  if (!SPATE_TRY(reading.cursor.seek(position - index_.pages[page].records_before))) {
    return fail(EBADMSG, "entry {} is missing", position);
  }
  return current_entry(reading);
}

Result<std::optional<ManifestEntry>> Manifest::find(InodeId inode) const {
  uint64_t position = raw(EntryPosition::top);
  // A path needs only the top, and so never the section of inodes.
  if (inode != index_.footer.top) {
    Reading reading = SPATE_TRY(open(page_for(ManifestSection::inodes, raw(inode), "")));
    const PageRecord& record = reading.cursor.record();
    if (!SPATE_TRY(reading.cursor.seek(raw(inode), "")) || record.number != raw(inode)) {
      return std::nullopt;
    }
    position = record.values[0];
  }
  ManifestEntry entry = SPATE_TRY(entry_at(position));
  if (entry.inode.id != inode) return fail(EBADMSG, "inode {} is misplaced", raw(inode));
  return entry;
}

Result<std::optional<ManifestEntry>> Manifest::find(EntryPosition directory,
                                                    std::string_view name) const {
  Reading reading = SPATE_TRY(open(page_for(ManifestSection::entries, raw(directory), name)));
  const PageRecord& record = reading.cursor.record();
  if (!SPATE_TRY(reading.cursor.seek(raw(directory), name)) || record.number != raw(directory) ||
      record.name != name) {
    return std::nullopt;
  }
  return SPATE_TRY(current_entry(reading));
}

Result<std::vector<ManifestEntry>> Manifest::list(EntryPosition directory, std::string_view after,
                                                  size_t limit) const {
  const std::string first = std::string(after) + '\0';
  std::vector<ManifestEntry> entries;
  for (size_t page = page_for(ManifestSection::entries, raw(directory), first);
       page < index_.entry_pages && entries.size() < limit; ++page) {
    Reading reading = SPATE_TRY(open(page));
    const PageRecord& record = reading.cursor.record();
    bool has_record = SPATE_TRY(reading.cursor.seek(raw(directory), first));
    for (; has_record && entries.size() < limit; has_record = SPATE_TRY(reading.cursor.next())) {
      if (record.number != raw(directory)) return entries;
      // Or a caller that lists page after page might never end.
      if (record.name <= (entries.empty() ? after : entries.back().name)) {
        return fail(EBADMSG, "page {} is out of order", page);
      }
      entries.push_back(SPATE_TRY(current_entry(reading)));
    }
  }
  return entries;
}

}  // namespace spate::wire
