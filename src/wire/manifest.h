// Reads a sealed tree's manifest, a page at a time. Safe on any bytes: those that make no sense
// give EBADMSG.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/buffer.h"
#include "wire/manifest_format.h"

namespace spate::wire {

// Gives exactly these bytes of a manifest.
using ReadManifest = std::function<Result<Buffer>(uint64_t offset, size_t size)>;

struct ManifestIndex {
  struct Page {
    uint64_t offset = 0;
    uint32_t size = 0;
    uint32_t checksum = 0;
    // How many records the pages before it have.
    uint64_t records_before = 0;
    // The key of its first record.
    uint64_t number = 0;
    std::string name;

    bool matches(const Buffer& bytes) const;
  };

  // EPROTONOSUPPORT if a newer release wrote the manifest.
  static Result<ManifestIndex> read(SealId seal, uint64_t length, const ReadManifest& read);

  ManifestFooter footer;
  // Those of the entries, and then those of the inodes.
  std::vector<Page> pages;
  size_t entry_pages = 0;
};

// As thread-safe as its LoadPage.
class Manifest {
 public:
  // Gives bytes that match `index.pages[page]`.
  using LoadPage = std::function<Result<Buffer>(size_t page)>;

  // The index must outlive it.
  Manifest(const ManifestIndex& index, LoadPage load_page)
      : index_(index), load_page_(std::move(load_page)) {}

  Result<std::optional<ManifestEntry>> find(InodeId inode) const;
  Result<std::optional<ManifestEntry>> find(EntryPosition directory, std::string_view name) const;
  // The first `limit` entries whose names sort after `after`.
  Result<std::vector<ManifestEntry>> list(EntryPosition directory, std::string_view after,
                                          size_t limit) const;

 private:
  struct Reading;
  Result<Reading> open(size_t page) const;
  // The only page that can hold the key.
  size_t page_for(ManifestSection section, uint64_t number, std::string_view name) const;
  Result<ManifestEntry> entry_at(uint64_t position) const;
  Result<ManifestEntry> current_entry(const Reading& reading) const;

  const ManifestIndex& index_;
  const LoadPage load_page_;
};

}  // namespace spate::wire
