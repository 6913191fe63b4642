#include "cli/mount_point.h"

#include <fcntl.h>
#include <sys/vfs.h>

#include <cerrno>
#include <filesystem>

#include "base/files.h"

namespace spate::cli {

Result<std::string> real_path(const std::string& path) {
  // Unlike realpath(3), O_PATH asks nothing of the file system that it arrives at.
  const Result<FileDescriptor> file = open_file(path, O_PATH);
  if (file) {
    const std::string link = fmt::format("/proc/self/fd/{}", file->get());
    std::error_code error;
    std::string real = std::filesystem::read_symlink(link, error);
    if (error) return fail_system(error.value(), link);
    return real;
  }
  const std::filesystem::path whole(path);
  const std::string parent = whole.has_parent_path() ? whole.parent_path().string() : ".";
  if (file.error().code != ENOENT || parent == path) return fail(file.error());
  const std::filesystem::path real_parent = SPATE_TRY(real_path(parent));
  const std::filesystem::path real = (real_parent / whole.filename()).lexically_normal();
  return real.has_filename() ? real.string() : real.parent_path().string();
}

std::optional<VisibleMount> mount_at(const std::string& mount_point) {
  std::optional<VisibleMount> found;
  for (const VisibleMount& mount : visible_mounts()) {
    if (mount.point == mount_point) found = mount;  // A later one hides an earlier one.
  }
  return found;
}

std::optional<std::string> mounted_cluster(const std::string& mount_point) {
  const std::optional<VisibleMount> mount = mount_at(mount_point);
  return mount ? std::optional(mount->cluster) : std::nullopt;
}

bool is_stale_mount(const std::string& mount_point) {
  // The kernel may answer stat(2) from its cache, but never this.
  struct statfs usage{};
  return statfs(mount_point.c_str(), &usage) != 0 && (errno == ENOTCONN || errno == ECONNABORTED);
}

}  // namespace spate::cli
