#include "io/segment_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>

#include "base/buffer.h"

namespace spate::io {
namespace {

// Returns an errno, or zero.
int allocate(const SegmentFile& file, int mode, const SegmentRange& range) {
  while (fallocate(file.descriptor.get(), mode, static_cast<off_t>(range.offset),
                   static_cast<off_t>(range.length)) != 0) {
    if (errno != EINTR) return errno;
  }
  return 0;
}

}  // namespace

bool make_direct(int descriptor) {
#ifdef STATX_DIOALIGN
  struct statx status{};
  if (statx(descriptor, "", AT_EMPTY_PATH, STATX_DIOALIGN, &status) == 0 &&
      (status.stx_mask & STATX_DIOALIGN) != 0) {
    const uint32_t alignment = std::max(status.stx_dio_offset_align, status.stx_dio_mem_align);
    if (alignment == 0 || alignment > Buffer::page_bytes) return false;
  }
#endif
  return fcntl(descriptor, F_SETFL, O_DIRECT) == 0;
}

SegmentFiles::SegmentFiles(std::string folder, uint64_t segment_bytes)
    : folder_(std::move(folder)), segment_bytes_(segment_bytes) {}

std::string SegmentFiles::path_of(size_t segment) const {
  return fmt::format("{}/data-{:04}", folder_, segment);
}

Result<> SegmentFiles::load(bool create) {
  SPATE_TRY(open_next(create));
  while (count() < max_segments) {
    const Result<> opened = open_next(false);
    if (!opened) return opened.error().code == ENOENT ? Result<>() : opened;
  }
  return {};
}

Result<> SegmentFiles::open_next(bool create) {
  if (count() == max_segments) return fail(ENOSPC, "{} holds all that a disk can", folder_);
  auto file = std::make_unique<SegmentFile>();
  file->path = path_of(count());
  file->descriptor = SPATE_TRY(open_file(file->path, O_RDWR | (create ? O_CREAT : 0)));
  struct stat status{};
  if (fstat(file->descriptor.get(), &status) != 0) return fail_system(errno, file->path);
  file->size_bytes = status.st_size;
  file->direct = make_direct(file->descriptor.get());
  if (create) SPATE_TRY(sync_folder(folder_));
  files_[count()] = std::move(file);
  ++count_;
  return {};
}

Result<> SegmentFiles::reserve(uint64_t offset, uint64_t length) {
  for (const SegmentRange& range : split(offset, length)) {
    while (count() <= range.segment) SPATE_TRY(open_next(true));
    SegmentFile& file = *files_[range.segment];
    const uint64_t size = std::max<uint64_t>(file.size_bytes, range.offset + range.length);
    int error = allocate(file, 0, range);
    if (error == EOPNOTSUPP) {
      // On such a file system it is the write that finds the host full.
      error = ftruncate(file.descriptor.get(), static_cast<off_t>(size)) == 0 ? 0 : errno;
    }
    if (error != 0) return fail_system(error, file.path);
    file.size_bytes = size;
  }
  return {};
}

Result<> SegmentFiles::discard(uint64_t offset, uint64_t length) {
  for (const SegmentRange& range : split(offset, length)) {
    if (range.segment >= count()) break;
    const SegmentFile& file = *files_[range.segment];
    const int error = allocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, range);
    if (error != 0 && error != EOPNOTSUPP) return fail_system(error, file.path);
  }
  return {};
}

uint64_t SegmentFiles::size_bytes() const {
  const size_t last = count() - 1;
  return last * segment_bytes_ + files_[last]->size_bytes;
}

uint64_t SegmentFiles::room_bytes() const {
  struct statvfs status{};
  if (fstatvfs(files_[0]->descriptor.get(), &status) != 0) return 0;
  return uint64_t{status.f_bavail} * status.f_frsize;
}

Result<> SegmentFiles::check_present(uint64_t offset, uint64_t length) const {
  for (const SegmentRange& range : split(offset, length)) {
    if (range.segment >= count()) return fail(ENOENT, "{} is missing", path_of(count()));
    const SegmentFile& file = *files_[range.segment];
    if (file.size_bytes < range.offset + range.length) {
      return fail(EBADMSG, "{} is cut short: it has {} bytes of at least {}", file.path,
                  file.size_bytes.load(), range.offset + range.length);
    }
  }
  return {};
}

std::vector<SegmentRange> SegmentFiles::split(uint64_t offset, uint64_t length) const {
  std::vector<SegmentRange> ranges;
  for (uint64_t done = 0; done < length; done += ranges.back().length) {
    ranges.push_back(first_part(offset + done, length - done));
  }
  return ranges;
}

}  // namespace spate::io
