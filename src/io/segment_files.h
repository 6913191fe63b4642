// The files behind a FileDisk's address space, and the blocking calls that grow and shrink them.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/result.h"

namespace spate::io {

struct SegmentFile {
  std::string path;
  FileDescriptor descriptor;
  bool direct = false;
  std::atomic<uint64_t> size_bytes = 0;
};

// Switches the file to direct I/O if pages are aligned well enough for it. Otherwise the page
// cache does the aligning.
bool make_direct(int descriptor);

// The part of a range that lies in one segment.
struct SegmentRange {
  size_t segment;
  uint64_t offset;
  uint64_t length;
};

// One thread at a time may load, reserve or discard. Any thread may call the rest meanwhile.
class SegmentFiles {
 public:
  SegmentFiles(std::string folder, uint64_t segment_bytes);

  // Opens the files that exist. The first must, unless `create` is set.
  Result<> load(bool create);
  // A new file's name is durable on return, and its size once the file is synced.
  Result<> reserve(uint64_t offset, uint64_t length);
  Result<> discard(uint64_t offset, uint64_t length);

  size_t count() const { return count_; }
  const SegmentFile& operator[](size_t segment) const { return *files_[segment]; }

  uint64_t size_bytes() const;
  uint64_t room_bytes() const;
  Result<> check_present(uint64_t offset, uint64_t length) const;

  // The start of the range, up to the end of its segment.
  SegmentRange first_part(uint64_t offset, uint64_t length) const {
    const uint64_t within = offset % segment_bytes_;
    return {offset / segment_bytes_, within, std::min(length, segment_bytes_ - within)};
  }
  std::vector<SegmentRange> split(uint64_t offset, uint64_t length) const;

 private:
  static constexpr size_t max_segments = 4096;

  std::string path_of(size_t segment) const;
  Result<> open_next(bool create);

  const std::string folder_;
  const uint64_t segment_bytes_;
  // Never resized, so that a file can be added while another thread uses those before it.
  std::vector<std::unique_ptr<SegmentFile>> files_{max_segments};
  std::atomic<size_t> count_ = 0;
};

}  // namespace spate::io
