#include "cli/mounted_paths.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "base/files.h"
#include "base/units.h"
#include "fuse/mount.h"

namespace spate::cli {
namespace {

namespace fs = std::filesystem;

// Takes what precedes the next `separator` off the front of `text`.
std::string_view take(std::string_view& text, std::string_view separator) {
  const std::string_view field = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), field.size() + separator.size()));
  return field;
}

unsigned to_number(std::string_view digits, int base) {
  unsigned number = 0;
  std::from_chars(digits.begin(), digits.end(), number, base);
  return number;
}

// The kernel writes white space and backslashes as \ooo.
std::string unescape(std::string_view field) {
  std::string text(take(field, "\\"));
  while (field.size() >= 3) {
    text += static_cast<char>(to_number(field.substr(0, 3), 8));
    field.remove_prefix(3);
    text += take(field, "\\");
  }
  return text;
}

std::string_view unless_root(std::string_view path) { return path == "/" ? "" : path; }

}  // namespace

std::vector<VisibleMount> parse_visible_mounts(std::string_view mountinfo) {
  std::vector<VisibleMount> mounts;
  while (!mountinfo.empty()) {
    // ID PARENT MAJOR:MINOR ROOT POINT OPTIONS [TAG…] - TYPE SOURCE OPTIONS
    std::string_view line = take(mountinfo, "\n");
    std::string_view fields = take(line, " - ");
    if (take(line, " ") != fuse::file_system_type) continue;
    take(fields, " ");
    take(fields, " ");
    const unsigned major = to_number(take(fields, ":"), 10);
    const unsigned minor = to_number(take(fields, " "), 10);
    mounts.push_back({.device = makedev(major, minor),
                      .root = unescape(take(fields, " ")),
                      .point = unescape(take(fields, " ")),
                      .cluster = unescape(take(line, " ")),
                      .read_only = fields.starts_with("ro") || line.starts_with("ro")});
  }
  return mounts;
}

std::vector<VisibleMount> visible_mounts() {
  return parse_visible_mounts(read_small_file("/proc/self/mountinfo", 256 * mib).value_or(""));
}

std::optional<MountedPath> match_mount(const std::vector<VisibleMount>& mounts,
                                       std::string_view path, dev_t device) {
  std::optional<MountedPath> best;
  for (const VisibleMount& mount : mounts) {
    const std::string_view point = unless_root(mount.point);
    if (mount.device != device || !path.starts_with(point)) continue;
    const std::string_view rest = path.substr(point.size());
    if (!rest.empty() && rest.front() != '/') continue;
    if (best && best->mount.point.size() > mount.point.size()) continue;
    best = {mount, rest.empty() ? mount.root : std::string(unless_root(mount.root)).append(rest)};
  }
  return best;
}

bool holds_read_only_mount(const std::vector<VisibleMount>& mounts, const MountedPath& top) {
  const std::string_view rest = unless_root(top.path).substr(unless_root(top.mount.root).size());
  const std::string prefix = std::string(unless_root(top.mount.point)).append(rest) + "/";
  return std::ranges::any_of(mounts, [&](const VisibleMount& mount) {
    return mount.read_only && mount.point.starts_with(prefix);
  });
}

std::optional<MountedPath> find_mounted_path(const std::vector<VisibleMount>& mounts,
                                             const std::string& path, bool follow) {
  std::error_code error;
  struct stat status{};
  const bool exists = (follow ? stat : lstat)(path.c_str(), &status) == 0;
  fs::path resolved;
  if (exists && !S_ISLNK(status.st_mode)) {
    resolved = fs::canonical(path, error);
  } else {
    const fs::path named = fs::absolute(path.substr(0, path.find_last_not_of('/') + 1), error);
    const fs::path folder = fs::canonical(named.parent_path(), error);
    if (error || stat(folder.c_str(), &status) != 0) return std::nullopt;
    // A slash at the end still says that it has to be a directory.
    resolved = folder / (named.filename().native() + (path.ends_with('/') ? "/" : ""));
  }
  if (error) return std::nullopt;
  return match_mount(mounts, resolved.native(), status.st_dev);
}

}  // namespace spate::cli
