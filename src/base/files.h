// Local files: an owning descriptor, and small files read and replaced whole.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "base/result.h"

namespace spate {

class FileDescriptor {
 public:
  FileDescriptor() = default;
  explicit FileDescriptor(int descriptor) : descriptor_(descriptor) {}
  FileDescriptor(FileDescriptor&& other) noexcept : descriptor_(other.release()) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~FileDescriptor();

  int get() const { return descriptor_; }
  bool valid() const { return descriptor_ >= 0; }
  int release() { return std::exchange(descriptor_, -1); }

 private:
  int descriptor_ = -1;
};

// open(2), always with O_CLOEXEC.
Result<FileDescriptor> open_file(const std::string& path, int flags, mode_t mode = 0600);

// Reading the umask means setting it, so do it before any thread makes files.
uint32_t read_umask();

// Writes all of `bytes`. `name` is for the error message.
Result<> write_fully(int descriptor, std::string_view bytes, std::string_view name);

// Fails with EFBIG if the file holds more than `max_bytes`.
Result<std::string> read_small_file(const std::string& path, size_t max_bytes);

// After a crash the file is either as it was or holds `bytes`; after success it holds `bytes`.
Result<> replace_file(const std::string& path, std::string_view bytes, mode_t mode = 0600);

// Makes the folder's entries durable.
Result<> sync_folder(const std::string& path);

// Makes the folder and any missing parents, durably. One that exists is left as it is.
Result<> make_folders(const std::string& path, mode_t mode = 0700);

// True if the folder is missing or empty. The root of a fresh file system counts as empty, and so
// does a folder that holds only `leftover`.
Result<bool> is_vacant_folder(const std::string& folder, std::string_view leftover = {});

// Locks the folder itself, so that one which turns out not to be ours is left as it was. If another
// process holds it, fails with EBUSY, calling it `name`.
Result<FileDescriptor> lock_folder(const std::string& folder, std::string_view name);

}  // namespace spate
