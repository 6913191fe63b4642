#include "base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>

#include "base/text.h"

namespace spate {
namespace {

std::string parent_of(const std::string& path) {
  std::filesystem::path whole(path);
  if (!whole.has_filename()) whole = whole.parent_path();
  return whole.has_parent_path() ? whole.parent_path().string() : ".";
}

}  // namespace

FileDescriptor::~FileDescriptor() {
  if (valid()) close(descriptor_);
}

Result<FileDescriptor> open_file(const std::string& path, int flags, mode_t mode) {
  FileDescriptor file(open(path.c_str(), flags | O_CLOEXEC, mode));
  if (!file.valid()) return fail_system(errno, path);
  return file;
}

uint32_t read_umask() {
  const mode_t mask = umask(0);
  umask(mask);
  return mask;
}

Result<> write_fully(int descriptor, std::string_view bytes, std::string_view name) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return fail_system(errno, name);
    if (written > 0) bytes.remove_prefix(written);
  }
  return {};
}

Result<std::string> read_small_file(const std::string& path, size_t max_bytes) {
  const FileDescriptor file = SPATE_TRY(open_file(path, O_RDONLY));
  std::string contents;
  std::array<char, 4096> piece{};
  while (contents.size() <= max_bytes) {
    const ssize_t length = read(file.get(), piece.data(), piece.size());
    if (length == 0) return contents;
    if (length < 0 && errno != EINTR) return fail_system(errno, path);
    if (length > 0) contents.append(piece.data(), length);
  }
  return fail(EFBIG, "{} is larger than {}", path, format_size(max_bytes));
}

Result<> replace_file(const std::string& path, std::string_view bytes, mode_t mode) {
  const std::string draft = path + ".new";
  const FileDescriptor file = SPATE_TRY(open_file(draft, O_WRONLY | O_CREAT | O_TRUNC, mode));
  SPATE_TRY(write_fully(file.get(), bytes, draft));
  if (fsync(file.get()) != 0) return fail_system(errno, draft);
  if (rename(draft.c_str(), path.c_str()) != 0) return fail_system(errno, path);
  return sync_folder(parent_of(path));
}

Result<> sync_folder(const std::string& path) {
  const FileDescriptor folder = SPATE_TRY(open_file(path, O_RDONLY | O_DIRECTORY));
  if (fsync(folder.get()) != 0) return fail_system(errno, path);
  return {};
}

Result<> make_folders(const std::string& path, mode_t mode) {
  struct stat status{};
  if (stat(path.c_str(), &status) == 0) {
    if (!S_ISDIR(status.st_mode)) return fail_system(ENOTDIR, path);
    return {};
  }
  if (errno != ENOENT || path.empty()) return fail_system(errno, path);
  SPATE_TRY(make_folders(parent_of(path), 0777));
  if (mkdir(path.c_str(), mode) != 0 && errno != EEXIST) return fail_system(errno, path);
  return sync_folder(parent_of(path));
}

Result<bool> is_vacant_folder(const std::string& folder, std::string_view leftover) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name != "lost+found" && name != leftover) return false;
  }
  if (error && error.value() != ENOENT) return fail_system(error.value(), folder);
  return true;
}

Result<FileDescriptor> lock_folder(const std::string& folder, std::string_view name) {
  FileDescriptor lock = SPATE_TRY(open_file(folder, O_RDONLY | O_DIRECTORY));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno != EWOULDBLOCK) return fail_system(errno, folder);
  return fail(EBUSY, "{} is in use by another process", name);
}

}  // namespace spate
