// Builds manifests in memory, and tries the reader on any bytes.
#pragma once

#include <cstddef>
#include <cstring>
#include <string>

#include "base/checksum.h"
#include "base/random.h"
#include "wire/manifest.h"
#include "wire/manifest_builder.h"

namespace spate::testing {

inline constexpr SealId sample_seal{77};
inline constexpr InodeId sample_top{100};

inline wire::InodeT sample_inode(uint64_t id, wire::FileKind kind = wire::FileKind::file) {
  wire::InodeT inode;
  inode.id = InodeId{id};
  inode.kind = kind;
  inode.mode = 0755;
  inode.parent = sample_top;
  inode.seals = {raw(sample_seal)};
  return inode;
}

// `fill` adds the entries to a builder.
template <class Fill>
std::string build_manifest(Fill fill) {
  std::string bytes;
  wire::ManifestBuilder builder(sample_seal,
                                sample_inode(raw(sample_top), wire::FileKind::directory),
                                [&](std::string_view more) -> Result<> {
                                  bytes += more;
                                  return {};
                                });
  fill(builder);
  SPATE_CHECK(builder.finish().has_value());
  return bytes;
}

// The file `number` of sample_manifest() has this name, and the inode 1000 + `number`.
inline std::string sample_name(uint64_t number) { return fmt::format("{:07}.jpg", number); }

// The top has a directory of files, and a symlink to it.
inline std::string sample_manifest(uint64_t files = 70) {
  return build_manifest([&](wire::ManifestBuilder& builder) {
    const wire::EntryPosition top = wire::EntryPosition::top;
    const auto directory = *builder.add(top, "files", sample_inode(101, wire::FileKind::directory));
    wire::InodeT symlink = sample_inode(102, wire::FileKind::symlink);
    symlink.symlink_target = "files";
    SPATE_CHECK(builder.add(top, "link", symlink).has_value());
    for (uint64_t number = 0; number < files; ++number) {
      SPATE_CHECK(
          builder.add(directory, sample_name(number), sample_inode(1000 + number)).has_value());
    }
  });
}

// Each read has memory of its own, so a sanitizer sees any step outside it.
inline wire::ReadManifest reading(std::string_view bytes) {
  return [bytes](uint64_t offset, size_t size) -> Result<Buffer> {
    SPATE_CHECK(offset <= bytes.size() && size <= bytes.size() - offset);
    return Buffer::copy_of(bytes.substr(offset, size));
  };
}

// Unlike a client's, it verifies no page.
inline wire::Manifest manifest_over(const wire::ManifestIndex& index, std::string_view bytes) {
  return {index, [&index, bytes](size_t page) {
            return reading(bytes)(index.pages.at(page).offset, index.pages.at(page).size);
          }};
}

// Puts the index's checksum right, and looks up all that the manifest lists. Says whether it made
// sense.
inline bool exercise_manifest(std::string_view input) {
  std::string bytes(input);
  if (wire::ManifestFooter footer; bytes.size() >= sizeof footer) {
    char* const end = bytes.data() + bytes.size();
    std::memcpy(&footer, end - sizeof footer, sizeof footer);
    const size_t tail_bytes = std::min(bytes.size(), footer.index_bytes + sizeof footer);
    footer.checksum = crc32c(std::as_bytes(std::span(end - tail_bytes, end - sizeof(uint32_t))));
    std::memcpy(end - sizeof footer, &footer, sizeof footer);
  }
  const auto index = wire::ManifestIndex::read(sample_seal, bytes.size(), reading(bytes));
  if (!index) return false;
  const wire::Manifest manifest = manifest_over(*index, bytes);
  bool makes_sense = manifest.find(sample_top).has_value();
  for (const wire::EntryPosition directory : {wire::EntryPosition::top, wire::EntryPosition{1}}) {
    const auto entries = manifest.list(directory, "", 100);
    if (!entries) return false;
    for (const wire::ManifestEntry& entry : *entries) {
      SPATE_CHECK(entry.name.size() <= wire::max_name_bytes);
      SPATE_CHECK(entry.inode.kind <= wire::FileKind::MAX);
      makes_sense &= manifest.find(directory, entry.name).has_value();
      makes_sense &= manifest.find(entry.inode.id).has_value();
    }
  }
  return makes_sense;
}

}  // namespace spate::testing
